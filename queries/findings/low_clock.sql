-- A clock well below the highest, with no throttling to explain it.
--
-- Runs in parts.
-- Is empty without _work.
SELECT gpu, min(observed_clock_hz) AS clock_hz, max(r.clock_hz) AS max_clock_hz
FROM roofline r WHERE gpu NOT IN (SELECT gpu FROM _clocks WHERE greatest(capped_share, hot_share) >= 0.1)
GROUP BY gpu HAVING median(observed_clock_hz) < 0.93 * max(r.clock_hz)
