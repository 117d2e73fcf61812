-- For each process and GPU: its steady step with no profiler, where that is known. The cost of tracing is what the two
-- simulations differ by. Ranks that communicate go at the pace of the slowest, so for them the slowest of each counts.
-- Where the simulated steps are longer than the mean one, that cost is scaled down to it.
WITH costed AS (
    SELECT *, if(is_coupled, max(with_tracing_ns) FILTER (is_coupled) OVER (), with_tracing_ns) AS traced_ns,
        traced_ns - if(is_coupled, max(simulated_ns) FILTER (is_coupled) OVER (), simulated_ns) AS tracing_ns
    FROM _simulated_steps WHERE is_main
)
SELECT process, gpu, simulated_ns, if(measured_ns IS NULL, 'corrected', 'measured') AS plain_step_method,
    coalesce(measured_ns, step_ns - tracing_ns * least(1, step_ns / traced_ns)) AS plain_step_ns
FROM costed WHERE measured_ns IS NOT NULL OR knows_cost_of_tracing
