-- For each GPU: the figures of `summary`, with the items that the program itself declared.
WITH kernel_time AS (
    SELECT gpu, coalesce(sum(activities) FILTER (kind = 'kernel'), 0) AS launches,
        coalesce(sum(duration_ns) FILTER (kind = 'kernel'), 0) AS kernel_ns,
        coalesce(sum(duration_ns) FILTER (counted), 0) AS counted_ns
    FROM _tallies GROUP BY gpu
),
one_step AS (
    SELECT gpu, steps, COLUMNS('^(plain_)?step_'), items, coalesce(plain_step_ns, step_ns) AS best_ns,
        -- The profiler adds only idle time.
        step_energy_j - coalesce(idle_j_per_ns, 0) * (step_ns - plain_step_ns) AS plain_step_energy_j,
        ratio(model_math_ns, best_ns) AS mfu, ratio(dram_ns, best_ns) AS bandwidth_share
    FROM _step_means JOIN _step_work USING (process, gpu) LEFT JOIN _plain_steps USING (process, gpu) WHERE leads_gpu
),
-- A lone step may begin on the host well before its first activity, and the run cannot be shorter than that step.
with_leads AS (
    SELECT s.* REPLACE (idle_ns - coalesce(unrecorded_ns, 0) AS idle_ns),
        if(is_cut(), 0, greatest(0, step_ns - (end_ns - start_ns)))::BIGINT AS lead_ns
    FROM _spans s LEFT JOIN (SELECT gpu, step_ns FROM one_step) USING (gpu)
        LEFT JOIN (SELECT gpu, sum(gap_ns) AS unrecorded_ns FROM _unrecorded_gaps GROUP BY gpu) USING (gpu)
),
spans_and_energy AS (
    SELECT gpu, coalesce(s.start_ns - lead_ns, e.start_ns) AS first_ns, coalesce(s.end_ns, e.end_ns) AS last_ns,
        last_ns - first_ns AS span_ns, s.* EXCLUDE (gpu, energy_j), e.* EXCLUDE (gpu, energy_j, start_ns, end_ns),
        if(e.start_ns IS NULL, s.energy_j, e.energy_j) AS joules,
        e.start_ns IS NOT NULL OR span_ns >= measurable_ns OR s.energy_j >= 0.999 * e.energy_j AS measured
    FROM gpus LEFT JOIN with_leads s USING (gpu) LEFT JOIN _gpu_energy e USING (gpu)
)
SELECT gpu, first_ns AS start_ns, last_ns AS end_ns, span_ns, busy_ns, idle_ns + lead_ns AS idle_ns,
    span_ns - busy_ns - idle_ns - lead_ns AS outside_ns, launches, kernel_ns, ratio(counted_ns, kernel_ns) AS counter_share,
    joules AS energy_j,
    if(measured, joules * (1 - margin), low_j + idle_j * idle_low_factor + coalesce(other_low_j, 0)) AS energy_low_j,
    if(measured, joules * (1 + margin), high_j + idle_j * idle_high_factor + coalesce(other_high_j, 0)) AS energy_high_j,
    if(measured AND joules IS NOT NULL, 'measured', weakest_method(busy_j, replayed_j, modelled_j, time_share_j)) AS energy_method,
    source AS energy_source, 1e9 * ratio(joules, span_ns) AS mean_power_w, idle_w AS idle_power_w, power_limit_w,
    capped_span_share * span_ns AS capped_ns, clock_hz, lag_ns AS sensor_lag_ns, decay_ns AS sensor_decay_ns,
    response_source AS sensor_source, model_source AS power_model,
    one_step.* EXCLUDE (gpu, steps), coalesce(steps, 0) AS steps, coalesce(known_bytes, peak_memory_bytes) AS peak_memory_bytes,
    peak_is_final, peak_reserved_bytes, replay_closure
FROM spans_and_energy LEFT JOIN kernel_time USING (gpu) LEFT JOIN _clocks USING (gpu) LEFT JOIN one_step USING (gpu)
    LEFT JOIN (
        SELECT gpu, sum(peak_memory_bytes) AS peak_memory_bytes,
            bool_and(peak_is_final) FILTER (peak_memory_bytes IS NOT NULL) AS peak_is_final
        FROM _measured JOIN _step_means USING (process) GROUP BY gpu
    ) USING (gpu)
    LEFT JOIN (
        SELECT gpu, sum(peak_bytes) AS known_bytes, sum(peak_reserved_bytes) AS peak_reserved_bytes FROM memory_use GROUP BY gpu
    ) USING (gpu)
