-- One row per change that is worth making, the best first. A saving is for one step with no profiler, and for that change alone.
--
-- Is empty without _fixes.
CREATE TABLE fixes (
    position INTEGER,     -- Its rank, from 1. One that names neither a cause nor a place comes after those that do.
    code VARCHAR,         -- cuda_graphs, remove_sync, host_work (a row for each place), attention_backend, recompiles, cudnn_benchmark, fused_optimizer, pin_memory, tensor_cores, mixed_precision, channels_last, fuse, kernel or overlap_communication.
    title VARCHAR,        -- The change in a few words.
    remedy VARCHAR,       -- How to make it.
    location VARCHAR,     -- The place in the user's own code, where that is known.
    kernel_id BIGINT,     -- The kernel that it concerns most.
    module_id BIGINT,     -- Likewise the module.
    phase_id BIGINT,      -- Likewise the phase.
    saved_ns DOUBLE,      -- The time that it saves.
    saved_low_ns DOUBLE,  -- Low end of that saving's interval.
    saved_high_ns DOUBLE, -- High end.
    saved_j DOUBLE,       -- The GPU's energy that it saves.
    method VARCHAR,       -- replay for the simulation of the step alone, or assumed_rate where that also assumes how fast a kernel or a copy will be.
    after_ns DOUBLE,      -- The step's time afterwards.
    next_limit VARCHAR,   -- What then takes most of the step: kernel, transfer, launch, host or loader.
    model_location VARCHAR, -- As in `launches`.
    saved_low_j DOUBLE,   -- Low end of the interval of saved_j.
    saved_high_j DOUBLE,  -- High end.
    main_after_ns DOUBLE, -- As after_ns, for a step of the main class without its share of the others.
    trial INTEGER,        -- The position in `trials` of the first that kept it, or else of the first that made it.
    trial_status VARCHAR, -- That trial's status.
    measured_speedup DOUBLE -- How much faster it made the step there, on top of the changes before it.
);

WITH tried AS (
    SELECT code, fix_title AS title, position AS trial, status AS trial_status, speedup AS measured_speedup FROM _trials
    QUALIFY row_number() OVER (PARTITION BY code, fix_title ORDER BY status <> 'kept', position) = 1
)
FROM _fixes LEFT JOIN tried USING (code, title) ORDER BY position;
