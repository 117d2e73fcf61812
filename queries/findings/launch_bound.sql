-- Phases in which the GPU runs dry between launches. A gap of over a millisecond is other work on the host.
--
-- Runs in parts.
WITH waits AS (
    SELECT gpu, phase_id, count(*) AS gaps, sum(duration_ns) AS lost_ns FROM _typical_idle
    WHERE host_ns > 0 AND NOT after_sync AND duration_ns < 1e6 GROUP BY ALL
),
work AS (
    SELECT gpu, phase_id, sum(duration_ns) AS kernel_ns, avg(duration_ns) AS mean_ns
    FROM _typical_events WHERE kind = 'kernel' GROUP BY ALL
),
starved AS (
    SELECT waits.gpu, path, lost_ns, mean_ns, lost_ns / (lost_ns + work.kernel_ns) AS lost_share
    FROM waits JOIN work ON waits.gpu = work.gpu AND waits.phase_id IS NOT DISTINCT FROM work.phase_id
        LEFT JOIN phases ON phases.phase_id = waits.phase_id
    WHERE gaps >= 20 AND lost_share >= 0.2
)
SELECT gpu, (FROM _framework) AS framework, sum(lost_ns) AS at_stake_ns, steps AS steady_steps,
    arg_max(coalesce(path, 'The work outside any range'), lost_ns) AS phase,
    arg_max(lost_share, lost_ns) AS share, arg_max(mean_ns, lost_ns) AS kernel_ns, nullif(count(*) - 1, 0) AS others
FROM starved JOIN _typical_spans USING (gpu) GROUP BY gpu, steps, whole_ns HAVING sum(lost_ns) >= 0.02 * whole_ns
