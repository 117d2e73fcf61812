-- One row per kernel launch in a trace.
--
-- Runs in parts.
CREATE TABLE launches (
    launch_id BIGINT,      -- Rises with start time within a trace.
    kernel_id BIGINT,      -- Row of `kernels`.
    gpu INTEGER,           -- The GPU.
    rank INTEGER,          -- The launcher's rank, or else the ordinal of the process.
    pid BIGINT,            -- Process.
    tid INTEGER,           -- Thread that made the launch call.
    stream BIGINT,         -- CUDA stream.
    start_ns BIGINT,       -- Start on the GPU.
    end_ns BIGINT,         -- End on the GPU.
    duration_ns BIGINT,    -- End less start.
    call_ns BIGINT,        -- When the launch call was made.
    grid_x INTEGER,        -- Blocks in x.
    grid_y INTEGER,        -- Blocks in y.
    grid_z INTEGER,        -- Blocks in z.
    block_x INTEGER,       -- Threads of a block in x.
    block_y INTEGER,       -- Threads of a block in y.
    block_z INTEGER,       -- Threads of a block in z.
    range_id BIGINT,       -- Innermost push/pop or operator range at the call, or else the latest open start/end range.
    phase_id BIGINT,       -- Innermost phase.
    attribution VARCHAR,   -- How it came by its phase: thread (the caller's own range), other_thread (that of the thread it works for), graph (the graph launch's), start_end, none (no range was open) or no_call (the trace lacks the call).
    graph_range_id BIGINT, -- For a graph's node, the range that was open when it was captured.
    work_id BIGINT,        -- Row of `roofline`.
    profile_id BIGINT,     -- The profile that stands for it.
    matched_by VARCHAR,    -- How it came by that: order (its place in the sequence), alike (it resembles a launch so matched) or duration.
    energy_j DOUBLE,       -- Its part of its kernel's row in `energy`; a single launch is never measured.
    correlation_id BIGINT, -- That of its call in `api_calls`, within the rank. A graph's nodes share that of its launch.
    registers_per_thread INTEGER, -- Registers that each thread uses.
    static_shared_bytes INTEGER,  -- Shared memory of a block that the kernel declares.
    dynamic_shared_bytes INTEGER, -- Shared memory of a block that the launch asked for.
    step_id BIGINT,        -- Row of `steps`.
    operator_id BIGINT,    -- Row of `operators`: the innermost operator.
    module_id BIGINT,      -- Row of `modules`: the innermost module; in a backward pass, the one whose forward it undoes.
    location VARCHAR,      -- The place in the user's own code.
    model_location VARCHAR, -- The innermost place in an installed package other than PyTorch, such as a model's, if that lies deeper.
    inferred_phase_id BIGINT, -- Its row of `phases` of the kind inferred, if it has one.
    shared_bytes INTEGER -- Static and dynamic shared memory together. A PyTorch trace gives only this sum.
);

WITH plain AS NOT MATERIALIZED (
    SELECT activity_id AS launch_id, kernel_id, gpu, rank_of(process) AS rank, pid_of(process) AS pid, tid, stream,
        start_ns, end_ns, duration_ns, call_ns, grid_x, grid_y, grid_z, block_x, block_y, block_z, range_id, phase_id,
        attribution, graph_range_id, work_id, profile_id, nullif(matched_by, 'unmatched') AS matched_by,
        energy_j, correlation_id, registers_per_thread, static_shared_bytes, dynamic_shared_bytes, step_id, inferred_phase_id,
        coalesce(shared_bytes, static_shared_bytes + dynamic_shared_bytes) AS shared_bytes
    FROM _events WHERE kind = 'kernel'
),
sites AS (
    SELECT activity_id AS launch_id, operator_id, module_id, location, model_location
    FROM _activity_sites JOIN _site_rows USING (site_id)
)
-- A join loses the order, and a run with no sites is spared the sort.
SELECT *, NULL AS operator_id, NULL AS module_id, NULL AS location, NULL AS model_location FROM plain WHERE NOT has_sites()
UNION ALL
(FROM plain LEFT JOIN sites USING (launch_id) WHERE has_sites() ORDER BY launch_id);
