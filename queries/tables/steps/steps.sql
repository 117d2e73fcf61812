-- One row per step of a rank on a GPU. Steps tile the timeline: one begins when the last activity of the one before ends.
--
-- Runs in parts.
-- Is empty without _steps.
CREATE TABLE steps (
    step_id BIGINT,     -- Rises with time within a rank and GPU.
    rank INTEGER,       -- Rank of the process.
    gpu INTEGER,        -- The GPU.
    steady BOOLEAN,     -- Whether it counts in the figures for one step, which are those of the main class.
    kind VARCHAR,       -- steady, recurring (it counts in another class), warm_up, compile, recompile, autotune, named (slowed by the recording of operators), earlier_regime, incomplete (the trace lacks some of it), or other_work (it happens once).
    source VARCHAR,     -- What marks it: range, profiler_step, pattern (the launches alone), or kernel (from --step).
    name VARCHAR,       -- The name of that range or kernel.
    start_ns BIGINT,    -- Its start on the GPU's timeline.
    end_ns BIGINT,      -- The end of its last activity.
    duration_ns BIGINT, -- End less start: wall time, as traced.
    busy_ns BIGINT,     -- The part of that in which the GPU ran its activities.
    activities BIGINT,  -- Its kernels, transfers and graphs.
    energy_j DOUBLE,    -- Energy of those, and of the idle time between them.
    class_id BIGINT,    -- Row of `step_classes`; NULL if it is set aside.
    micro_batches BIGINT, -- For a training step: its passes through the model.
    batch_size BIGINT,  -- The requests in it, where a server's mark says so.
    tokens BIGINT,      -- Likewise the tokens that it works on.
    evidence VARCHAR    -- Why it ends where it does: mark, hook, update, result (read back), input, pass (the layers start over), loop (nothing else runs), or between (other steps).
);

SELECT step_id, rank_of(process) AS rank, gpu, kind = 'steady' AS steady, kind, source, name, start_ns, end_ns,
    end_ns - start_ns AS duration_ns, busy_ns, activities, energy_j, class_id, micro_batches, batch_size, tokens, evidence
FROM _steps JOIN _step_energy USING (step_id) ORDER BY step_id;
