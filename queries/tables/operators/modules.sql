-- One row per module that launches kernels, on each rank and GPU. Its figures include those of the modules in it.
--
-- Runs in parts.
-- Is empty without _module_rows.
CREATE TABLE modules (
    module_id BIGINT,        -- As in `launches`.
    parent_id BIGINT,        -- The module that calls it.
    rank INTEGER,            -- Rank of the process.
    gpu INTEGER,             -- The GPU.
    path VARCHAR,            -- The names from the outermost module down to it, joined by dots.
    class_name VARCHAR,      -- Its class; for JAX, the name of the scope.
    forward_ns BIGINT,       -- The sum of the durations of the kernels that its forward launches.
    backward_ns BIGINT,      -- The same for the backward of what its forward did, with any recomputation.
    energy_j DOUBLE,         -- The energy of both.
    launches BIGINT,         -- How many kernels those are.
    time_share DOUBLE,       -- Its part of the kernel time of its rank and GPU: in a steady step, where there are steps.
    energy_low_j DOUBLE,     -- Low end of the energy's 90% interval.
    energy_high_j DOUBLE,    -- High end.
    energy_method VARCHAR,   -- The weakest method behind a tenth or more of it, as in `energy`.
    step_forward_ns DOUBLE,  -- forward_ns in one steady step.
    step_backward_ns DOUBLE, -- backward_ns in one steady step.
    step_energy_j DOUBLE,    -- energy_j in one steady step.
    kept_bytes BIGINT        -- The memory that its forward keeps for backward, when all modules together keep the most.
);

WITH parts AS (
    SELECT * EXCLUDE (module_id), unnest(module_ids) AS module_id,
        if(backward, 0, kernel_ns) AS forward_ns, if(backward, kernel_ns, 0) AS backward_ns
    FROM _site_parts
),
summed AS (
    SELECT module_id, sum(launches) AS launches, sum(forward_ns) AS forward_ns, sum(backward_ns) AS backward_ns,
        sum(energy_j) AS energy_j, sum(energy_low_j) AS low_j, sum(energy_high_j) AS high_j,
        weakest_method(sum(parts.energy_j), sum(replayed_j), sum(modelled_j), sum(time_share_j)) AS energy_method,
        sum(parts.forward_ns * in_a_step) AS step_forward_ns, sum(parts.backward_ns * in_a_step) AS step_backward_ns,
        sum(parts.energy_j * in_a_step) AS step_energy_j
    FROM parts GROUP BY module_id
),
totals AS (
    SELECT process, gpu, sum(duration_ns) AS all_ns, sum(duration_ns / steps) FILTER (steady) AS all_step_ns
    FROM _tallies LEFT JOIN _step_means USING (process, gpu) WHERE kind = 'kernel' GROUP BY ALL
)
SELECT *, rank_of(process) AS rank,
    narrowed(summed.energy_j, low_j, margin, high_j - summed.energy_j, over_j) AS energy_low_j,
    narrowed(summed.energy_j, high_j, margin, summed.energy_j - low_j, under_j) AS energy_high_j,
    coalesce(ratio(step_forward_ns + step_backward_ns, all_step_ns), ratio(forward_ns + backward_ns, all_ns)) AS time_share
FROM _module_rows JOIN summed USING (module_id) JOIN totals USING (process, gpu)
    LEFT JOIN (SELECT gpu, margin FROM _gpu_energy) USING (gpu) LEFT JOIN _energy_doubt USING (gpu)
    LEFT JOIN (SELECT rank AS own_rank, path AS own_path, kept_bytes FROM _kept_for_backward) ON own_rank = rank_of(process) AND own_path = path
ORDER BY module_id;
