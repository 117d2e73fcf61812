-- Copies that the driver must stage through a pinned buffer of its own.
--
-- Runs in parts.
SELECT gpu, (FROM _framework) AS framework,
    sum(duration_ns) AS at_stake_ns, steps AS steady_steps, ratio(sum(bytes), sum(duration_ns)) AS gb_per_s
FROM _typical_events JOIN _typical_spans USING (gpu) WHERE pageable
GROUP BY gpu, steps, whole_ns HAVING sum(duration_ns) >= 0.01 * whole_ns
