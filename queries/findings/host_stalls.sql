-- Long gaps that recur once the steps have begun. Those that follow a synchronisation have a finding of their own.
WITH stalls AS (
    SELECT i.gpu, p.path, i.duration_ns
    FROM idle i LEFT JOIN phases p USING (phase_id) LEFT JOIN (SELECT gpu, start_ns AS first_ns FROM _main_step JOIN phases USING (gpu, phase_id)) s ON s.gpu = i.gpu
    WHERE i.host_ns >= 1e6 AND i.start_ns >= coalesce(first_ns, 0) AND (NOT after_sync OR i.duration_ns >= 1e8)
),
places AS (SELECT gpu, path, count(*) AS times, sum(duration_ns) AS lost_ns FROM stalls GROUP BY ALL)
SELECT 'host_stalls' AS code, 'warning' AS severity, gpu, sum(lost_ns) AS at_stake_ns,
    concat(format('The card waits for other work on the host {:,} times, for {} in all', sum(times)::BIGINT, time_text(sum(lost_ns))),
        ', most of it before ' || arg_max(path, lost_ns), '.') AS message,
    'Load and prepare the next input while the card works. A CPU profiler shows what the host does then.' AS remedy
FROM places JOIN summary USING (gpu) GROUP BY gpu, span_ns HAVING sum(times) >= 5 AND sum(lost_ns) >= 0.1 * span_ns;
