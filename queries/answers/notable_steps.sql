-- Two steps of each class: the slowest, and a typical one, whose time is near the median. Of those that are near it,
-- one that was simulated from end to end is preferred, since its critical path with no profiler is known.
WITH simulated AS (
    -- The simulation has only the ends of the path in its first step and its last.
    SELECT s.step_id FROM _counted_steps s JOIN (FROM step_events WHERE critical AND kind <> 'wait') e
        ON e.rank = s.rank AND e.gpu = s.gpu AND e.class_id IS NOT DISTINCT FROM s.class_id
            AND e.start_ns < s.end_ns AND e.end_ns > s.start_ns
    GROUP BY s.step_id, s.duration_ns
    HAVING sum(least(e.end_ns, s.end_ns) - greatest(e.start_ns, s.start_ns)) > 0.97 * s.duration_ns
),
placed AS (
    SELECT *, abs(duration_ns / median(duration_ns) OVER (PARTITION BY rank, gpu, class_key) - 1) AS off_median,
        step_id IN (FROM simulated) AS is_simulated
    FROM _counted_steps
)
(
    SELECT DISTINCT ON (rank, gpu, class_key) 'typical' AS which, * FROM placed
    ORDER BY rank, gpu, class_key, is_simulated AND off_median < 0.05 DESC, off_median, step_id
)
UNION ALL
(SELECT DISTINCT ON (rank, gpu, class_key) 'slowest', * FROM placed ORDER BY rank, gpu, class_key, duration_ns DESC, step_id)
