-- A clock that the power cap or heat held down. At most, the busy time would shrink as the clock rose.
-- Where that would win under 1% of the step, it is only a note.
--
-- Runs in parts.
-- Is empty without _readings.
SELECT if(capped_share >= hot_share, 'power_capped', 'thermal_throttling')
        || if(1 - c.clock_hz / max_clock_hz < 0.01 * stretch, '_briefly', '') AS finding,
    gpu, busy_ns * greatest(0, 1 - c.clock_hz / max_clock_hz) AS at_stake_ns,
    greatest(capped_share, hot_share) AS share, c.clock_hz, max_clock_hz
FROM _clocks c JOIN gpus USING (gpu) JOIN _spans USING (gpu)
    JOIN (SELECT gpu, ratio(whole_ns, busy_ns) AS stretch FROM _typical_spans) USING (gpu)
WHERE greatest(capped_share, hot_share) >= 0.1
