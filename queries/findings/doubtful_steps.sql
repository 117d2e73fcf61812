-- What qualifies the figures for one step.
WITH slowest AS (
    SELECT gpu, max(duration_ns) AS slowest_ns, sum(duration_ns) AS steady_ns, quantile_disc(duration_ns, 0.5) AS usual_ns,
        count(*) AS steady_steps, list_sort(max(duration_ns, 2))[1] AS next_ns
    FROM steps WHERE steady GROUP BY gpu
),
slowed AS (
    SELECT process FROM _processes WHERE slows_host
    UNION ALL
    SELECT process FROM _slowed_stretches n LEFT JOIN (FROM _steps WHERE kind = 'steady') s USING (process)
    WHERE step_id IS NULL OR (s.first_call_ns <= n.end_ns AND s.last_call_ns >= n.start_ns)
)
SELECT 'no_steps' AS finding, gpu FROM summary WHERE steps = 0 AND busy_ns > 0
UNION ALL BY NAME
SELECT 'lone_stall' AS finding, gpu, slowest_ns, (slowest_ns - usual_ns) / steady_ns AS share FROM slowest
WHERE slowest_ns - usual_ns > 0.05 * steady_ns AND slowest_ns > 3 * next_ns AND steady_steps > 2
UNION ALL BY NAME
SELECT 'plain_step_unknown' AS finding, gpu FROM summary
WHERE steps > 0 AND plain_step_ns IS NULL AND NOT EXISTS (FROM slowed)
UNION ALL BY NAME
SELECT 'profiler_slows_host' AS finding FROM summary
WHERE coalesce(step_busy_ns / step_ns, busy_ns / span_ns) < 0.9 AND EXISTS (FROM slowed)
    AND plain_step_method IS DISTINCT FROM 'measured'
GROUP BY ALL HAVING count(*) > 0
