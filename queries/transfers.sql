-- One row per copy or memset.
CREATE TABLE transfers (
    gpu INTEGER,         -- The card.
    rank INTEGER,        -- Rank of the process.
    pid BIGINT,          -- Process.
    stream BIGINT,       -- CUDA stream.
    start_ns BIGINT,     -- Start on the card.
    end_ns BIGINT,       -- End on the card.
    duration_ns BIGINT,  -- End less start.
    range_id BIGINT,     -- Innermost range at the call.
    phase_id BIGINT,     -- Innermost phase.
    attribution VARCHAR, -- As in `launches`.
    kind VARCHAR,        -- memset, or a direction such as host_to_device.
    bytes BIGINT,        -- Size.
    pageable BOOLEAN     -- Whether one end is host memory that is not pinned.
);

INSERT INTO transfers BY NAME
SELECT gpu, rank_of(process) AS rank, pid_of(process) AS pid, stream, start_ns, end_ns, duration_ns, range_id,
    phase_id, attribution_name(how) AS attribution, transfer AS kind, bytes, coalesce(pageable, false) AS pageable
FROM _events e WHERE e.kind = 1;
