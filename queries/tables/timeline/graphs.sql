-- One row per graph launch that was recorded as a whole. The kernels inside it are in no table.
--
-- Runs in parts.
CREATE TABLE graphs (
    gpu INTEGER,        -- The GPU.
    rank INTEGER,       -- Rank of the process.
    pid BIGINT,         -- Process.
    stream BIGINT,      -- CUDA stream.
    start_ns BIGINT,    -- Start on the GPU.
    end_ns BIGINT,      -- End on the GPU.
    duration_ns BIGINT, -- End less start.
    range_id BIGINT,    -- Innermost range at the call.
    phase_id BIGINT,    -- Innermost phase.
    correlation_id BIGINT, -- As in `launches`.
    step_id BIGINT      -- Row of `steps`.
);

SELECT gpu, rank_of(process) AS rank, pid_of(process) AS pid, stream, start_ns, end_ns, duration_ns, range_id, phase_id,
    correlation_id, step_id
FROM _events WHERE kind = 'graph';
