-- For each process and GPU: its steady step with no profiler, where that is known. The cost of tracing is what the two
-- simulations differ by. Ranks that communicate go at the pace of the slowest, so for them the slowest of each counts.
WITH costed AS (
    SELECT *, if(is_coupled,
        max(with_tracing_ns) FILTER (is_coupled) OVER () - max(simulated_ns) FILTER (is_coupled) OVER (),
        with_tracing_ns - simulated_ns) AS tracing_ns
    FROM _simulated_steps WHERE is_main
)
SELECT process, gpu, simulated_ns, if(measured_ns IS NULL, 'corrected', 'measured') AS plain_step_method,
    coalesce(measured_ns, greatest(step_ns - tracing_ns, least(step_ns, simulated_ns))) AS plain_step_ns
FROM costed WHERE measured_ns IS NOT NULL OR knows_cost_of_tracing
