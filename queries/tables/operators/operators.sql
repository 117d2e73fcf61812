-- One row per operator and set of input shapes, on each rank and GPU. A launch belongs to the innermost operator.
--
-- Runs in parts.
-- Is empty without _site_rows.
CREATE TABLE operators (
    operator_id BIGINT,     -- As in `launches`.
    rank INTEGER,           -- Rank of the process.
    gpu INTEGER,            -- The GPU.
    name VARCHAR,           -- Such as aten::mm.
    shapes VARCHAR,         -- The sizes of its arguments as JSON, where the trace records them.
    dtypes VARCHAR,         -- Their element types as JSON, with null for an argument that is no tensor.
    calls BIGINT,           -- How many of its calls launched a kernel.
    launches BIGINT,        -- The kernels that they launched.
    kernel_ns BIGINT,       -- The sum of those kernels' durations.
    flops DOUBLE,           -- The FLOPs of all calls.
    dram_bytes DOUBLE,      -- Their DRAM traffic: counted where there are counters, and otherwise least_bytes.
    efficiency DOUBLE,      -- The least time that the roofs allow for that work, over kernel_ns.
    energy_j DOUBLE,        -- The energy of its kernels.
    least_bytes DOUBLE,     -- The bytes that all calls need if each tensor is moved once.
    traffic_ratio DOUBLE,   -- Counted bytes over least_bytes. Above 1 data was moved repeatedly, and below 1 a cache helped.
    work_source VARCHAR,    -- As in `roofline`.
    energy_low_j DOUBLE,    -- Low end of the energy's 90% interval.
    energy_high_j DOUBLE,   -- High end.
    energy_method VARCHAR,  -- The weakest method behind a tenth or more of it, as in `energy`.
    step_ns DOUBLE,         -- Its kernel time in one steady step.
    step_energy_j DOUBLE    -- Its energy in one steady step.
);

WITH distinct_calls AS (
    SELECT DISTINCT site_id, operator_call FROM _activity_sites JOIN _events USING (activity_id) WHERE kind = 'kernel'
),
called AS (
    SELECT operator_id, count(*) AS calls, if(count(least_bytes) = count(*), sum(least_bytes), NULL) AS least_bytes
    FROM distinct_calls JOIN _site_rows USING (site_id) LEFT JOIN _site_needs USING (site_id) GROUP BY operator_id
),
roofs AS (SELECT DISTINCT ON (work_id) work_id, flops, dram_bytes, sol_ns, work_source FROM roofline),
summed AS (
    SELECT operator_id, rank_of(process) AS rank, gpu, operator AS name, shapes, dtypes, sum(launches) AS launches,
        sum(kernel_ns) AS all_ns, sum(flops * passes) AS all_flops, sum(dram_bytes * passes) AS all_bytes,
        sum(sol_ns * passes) AS sol_ns, arg_max(work_source, kernel_ns) AS source,
        sum(kernel_ns) FILTER (work_source IS NOT NULL) AS with_work_ns, sum(kernel_ns) FILTER (sol_ns IS NOT NULL) AS with_roof_ns,
        sum(energy_j) AS joules, sum(energy_low_j) AS energy_low_j, sum(energy_high_j) AS energy_high_j,
        weakest_method(sum(energy_j), sum(replayed_j), sum(modelled_j), sum(time_share_j)) AS energy_method,
        sum(kernel_ns * in_a_step) AS step_ns, sum(energy_j * in_a_step) AS step_energy_j
    FROM _site_parts LEFT JOIN roofs USING (work_id) WHERE operator_id IS NOT NULL GROUP BY ALL
),
-- A formula covers a whole call, helpers included. Counters cover only the kernels that were profiled.
judged AS (SELECT *, source = 'shapes' OR with_work_ns >= 0.9 * all_ns AS is_whole FROM summed)
SELECT *, all_ns AS kernel_ns, joules AS energy_j, if(is_whole, all_flops, NULL) AS flops,
    if(is_whole, all_bytes, NULL) AS dram_bytes, if(is_whole, source, NULL) AS work_source,
    if(is_whole AND with_roof_ns >= 0.9 * with_work_ns, ratio(sol_ns, all_ns), NULL) AS efficiency,
    if(is_whole AND source = 'counters', ratio(all_bytes, least_bytes), NULL) AS traffic_ratio
FROM judged JOIN called USING (operator_id) ORDER BY kernel_ns DESC, operator_id;
