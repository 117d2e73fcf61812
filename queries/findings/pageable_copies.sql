-- Copies that the driver must stage through a pinned buffer of its own.
--
-- Runs in parts.
SELECT gpu, (FROM _framework) AS framework,
    sum(duration_ns) AS at_stake_ns, count(*) AS copies, ratio(sum(bytes), sum(duration_ns)) AS gb_per_s
FROM _typical_events JOIN _typical_spans USING (gpu) WHERE pageable
GROUP BY gpu, busy_ns HAVING sum(duration_ns) >= 0.01 * busy_ns
