-- One row per copy or memset.
--
-- Runs in parts.
CREATE TABLE transfers (
    gpu INTEGER,         -- The GPU.
    rank INTEGER,        -- Rank of the process.
    pid BIGINT,          -- Process.
    stream BIGINT,       -- CUDA stream.
    start_ns BIGINT,     -- Start on the GPU.
    end_ns BIGINT,       -- End on the GPU.
    duration_ns BIGINT,  -- End less start.
    range_id BIGINT,     -- Innermost range at the call.
    phase_id BIGINT,     -- Innermost phase.
    attribution VARCHAR, -- As in `launches`.
    kind VARCHAR,        -- memset, or a direction such as host_to_device.
    bytes BIGINT,        -- Size.
    pageable BOOLEAN,    -- Whether one end is host memory that is not pinned.
    correlation_id BIGINT, -- As in `launches`.
    step_id BIGINT       -- Row of `steps`.
);

SELECT gpu, rank_of(process) AS rank, pid_of(process) AS pid, stream, start_ns, end_ns, duration_ns, range_id,
    phase_id, attribution, transfer AS kind, bytes, coalesce(pageable, false) AS pageable, correlation_id, step_id
FROM _events e WHERE e.kind = 'transfer';
