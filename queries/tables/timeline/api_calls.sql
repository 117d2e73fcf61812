-- One row per call of the CUDA runtime or driver. Under a cut, a rank keeps its calls from the first that asked for
-- kept work or lies in a kept range to the last.
--
-- Runs in parts.
CREATE TABLE api_calls (
    rank INTEGER,         -- Rank of the process.
    pid BIGINT,           -- Process.
    tid INTEGER,          -- Thread that made the call.
    name VARCHAR,         -- The function, without a version suffix such as _v7000.
    start_ns BIGINT,      -- When it was called.
    end_ns BIGINT,        -- When it returned.
    correlation_id BIGINT -- Shared, within the rank, with the launches, transfers and synchronisations that it asked for.
);

SELECT rank_of(process) AS rank, pid_of(process) AS pid, tid, name, start_ns, end_ns, correlation_id
FROM _kept_calls;
