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
),
classes AS (
    SELECT process, gpu, any_value(name) FILTER (is_main) AS step_class, any_value(tokens) FILTER (is_main) AS tokens,
        any_value(c.step_low_ns) FILTER (is_main) AS step_low_ns, any_value(c.step_high_ns) FILTER (is_main) AS step_high_ns,
        any_value(micro_batches) FILTER (is_main) AS step_micro_batches,
        sum(steps * step_ns) / sum(steps) - any_value(step_ns) FILTER (is_main) AS step_extra_ns,
        sum(steps * step_energy_j) / sum(steps) - any_value(step_energy_j) FILTER (is_main) AS step_extra_j
    FROM _class_means c WHERE is_like_main GROUP BY process, gpu
)
SELECT *, row_number() OVER (PARTITION BY gpu ORDER BY steps * step_busy_ns DESC, process) = 1 AS leads_gpu
FROM means JOIN classes USING (process, gpu)
