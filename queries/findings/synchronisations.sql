-- Synchronisations inside the repeating step, or, where there are no ranges, ones that recur.
WITH drains AS (
    SELECT i.gpu, s.path AS step, s.instances, p.path, i.duration_ns
    FROM idle i LEFT JOIN _main_step s ON s.gpu = i.gpu LEFT JOIN phases p ON p.phase_id = i.phase_id
    WHERE after_sync AND if(s.path IS NULL, i.duration_ns < 1e8, starts_with(p.path || '/', s.path || '/'))
),
places AS (SELECT gpu, step, instances, path, count(*) AS times, sum(duration_ns) AS lost_ns FROM drains GROUP BY ALL)
SELECT 'sync_in_step' AS code, 'warning' AS severity, gpu, sum(lost_ns) AS at_stake_ns,
    concat('The host waits for the card ',
        coalesce(format('{:.1f} times in each {}', sum(times) / instances, step), format('{:,} times', sum(times)::BIGINT)),
        ', and the card then idles until new work arrives: ', time_text(sum(lost_ns)), ' in all',
        ', most of it before ' || arg_max(path, lost_ns), '.') AS message,
    'Look for .item(), .cpu(), printing a tensor, or a blocking copy. Read results less often, and copy with non_blocking=True.' AS remedy
FROM places JOIN summary USING (gpu) GROUP BY gpu, step, instances, busy_ns
HAVING sum(times) >= coalesce(0.5 * instances, 5) AND sum(lost_ns) >= 0.01 * busy_ns;
