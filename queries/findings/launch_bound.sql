-- Phases in which the card runs dry between launches. A gap of over a millisecond is other work on the host.
WITH waits AS (
    SELECT gpu, phase_id, count(*) AS gaps, sum(duration_ns) AS lost_ns FROM idle
    WHERE host_ns > 0 AND NOT after_sync AND duration_ns < 1e6 GROUP BY ALL
),
work AS (SELECT gpu, phase_id, sum(duration_ns) AS kernel_ns, avg(duration_ns) AS mean_ns FROM launches GROUP BY ALL),
starved AS (
    SELECT waits.gpu, path, lost_ns, mean_ns, lost_ns / (lost_ns + work.kernel_ns) AS lost_share
    FROM waits JOIN work ON waits.gpu = work.gpu AND waits.phase_id IS NOT DISTINCT FROM work.phase_id
        LEFT JOIN phases ON phases.phase_id = waits.phase_id
    WHERE gaps >= 20 AND lost_share >= 0.2
)
SELECT 'launch_bound' AS code, 'warning' AS severity, gpu, sum(lost_ns) AS at_stake_ns,
    format('{} is launch-bound: for {} of its time the card waits for the next launch, between kernels of {}.{} That costs {}.',
        arg_max(coalesce(path, 'The work outside any range'), lost_ns), percent(arg_max(lost_share, lost_ns)),
        time_text(arg_max(mean_ns, lost_ns)), CASE count(*) WHEN 1 THEN '' WHEN 2 THEN ' So is one more phase.'
            ELSE format(' So are {} more phases.', count(*) - 1) END, time_text(sum(lost_ns))) AS message,
    'Replay it as a CUDA graph, fuse its kernels, or enlarge the batch. Tracing slows each launch by a few µs itself.' AS remedy
FROM starved JOIN summary USING (gpu) GROUP BY gpu, busy_ns HAVING sum(lost_ns) >= 0.02 * busy_ns;
