-- One row per NVTX range instance.
--
-- Runs in parts.
-- Is empty without _ranges.
CREATE TABLE ranges (
    range_id BIGINT,  -- Rises with start time within a trace.
    parent_id BIGINT, -- Range around it; for a helper thread's outermost range, one on the thread it works for.
    rank INTEGER,     -- Rank of the process.
    pid BIGINT,       -- Process.
    tid INTEGER,      -- Thread that opened it.
    kind VARCHAR,     -- push_pop, start_end, or operator (PyTorch's and XLA's, with a name for each call).
    domain VARCHAR,   -- NVTX domain; NULL for the default one.
    name VARCHAR,     -- Its text.
    start_ns BIGINT,  -- Start on the host.
    end_ns BIGINT,    -- End on the host; the trace's end if it was never closed.
    flops DOUBLE,     -- As declared with kpipe.annotate.
    bytes DOUBLE,     -- As declared with kpipe.annotate.
    items DOUBLE,     -- As declared with kpipe.annotate.
    number BIGINT     -- The first number in its text, such as a step's, which the name of its phase leaves out.
);

SELECT range_id, parent_id, rank_of(process) AS rank, pid_of(process) AS pid, tid, kind, domain, r.name, start_ns,
    end_ns, flops, bytes, items,
    try_cast(if(kind = 'operator', NULL, regexp_extract(r.name, '\d+')) AS BIGINT) AS number
FROM _ranges r JOIN _range_tree USING (range_id) LEFT JOIN _declared USING (range_id) WHERE kept ORDER BY range_id;
