-- Two steady steps of each rank and GPU: the slowest, and a typical one, whose time is near the median. Of those that
-- are near it, one that was simulated is preferred, since its critical path is known.
WITH simulated AS (
    -- The simulation has only the ends of the path in its first step and its last.
    SELECT s.step_id FROM steps s JOIN (FROM _main_events WHERE critical AND kind <> 'wait') e
        ON e.rank = s.rank AND e.gpu = s.gpu AND e.start_ns < s.end_ns AND e.end_ns > s.start_ns
    GROUP BY s.step_id, s.duration_ns
    HAVING sum(least(e.end_ns, s.end_ns) - greatest(e.start_ns, s.start_ns)) > 0.75 * s.duration_ns
),
steady AS (
    SELECT *, abs(duration_ns / median(duration_ns) OVER (PARTITION BY rank, gpu) - 1) AS off_median,
        step_id IN (FROM simulated) AS is_simulated
    FROM steps WHERE steady
)
(
    SELECT DISTINCT ON (rank, gpu) 'typical' AS which, * FROM steady
    ORDER BY rank, gpu, is_simulated AND off_median < 0.05 DESC, off_median, step_id
)
UNION ALL
(SELECT DISTINCT ON (rank, gpu) 'slowest', * FROM steady ORDER BY rank, gpu, duration_ns DESC, step_id)
