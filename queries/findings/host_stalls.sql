-- Long gaps that recur. Those that follow a synchronisation have a finding of their own.
--
-- Runs in parts.
WITH stalls AS (
    SELECT i.gpu, p.path, i.duration_ns FROM _typical_idle i LEFT JOIN phases p USING (phase_id)
    WHERE i.host_ns >= 1e6 AND (NOT after_sync OR i.duration_ns >= 1e8)
),
places AS (SELECT gpu, path, count(*) AS times, sum(duration_ns) AS lost_ns FROM stalls GROUP BY ALL)
SELECT gpu, sum(lost_ns) AS at_stake_ns, steps AS steady_steps, arg_max_null(path, lost_ns) AS path
FROM places JOIN _typical_spans USING (gpu) GROUP BY gpu, span_ns, steps
HAVING sum(times) >= if(steps > 0, 2, 5) AND sum(lost_ns) >= 0.1 * span_ns
