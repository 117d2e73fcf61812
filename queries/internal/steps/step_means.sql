-- For each process and GPU that has steps: the mean steady step. A GPU's figures are those of its busiest process.
--
-- Runs in parts.
WITH means AS (
    SELECT process, gpu, count(*) AS steps, any_value(source) AS step_source, any_value(name) AS step_name,
        avg(end_ns - start_ns) AS step_ns, median(end_ns - start_ns) AS step_median_ns,
        quantile_cont(end_ns - start_ns, 0.95) AS step_p95_ns, avg(busy_ns) AS step_busy_ns,
        avg(energy_j) AS step_energy_j, avg(energy_j - idle_j) AS step_busy_energy_j,
        sum(idle_j) / nullif(sum(idle_ns), 0) AS idle_j_per_ns,
        min(first_call_ns) AS first_call_ns, max(last_call_ns) AS last_call_ns, min(start_ns) AS steady_from_ns
    FROM _steps JOIN _step_energy USING (step_id) WHERE kind = 'steady' GROUP BY ALL
)
SELECT *, row_number() OVER (PARTITION BY gpu ORDER BY steps * step_busy_ns DESC, process) = 1 AS leads_gpu FROM means
