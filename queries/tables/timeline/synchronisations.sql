-- One row per call that makes the host or a stream wait, with what it waits for. Cuts apply as in `api_calls`.
--
-- Runs in parts.
-- Is empty without _synchronisations.
CREATE TABLE synchronisations (
    rank INTEGER,                -- Rank of the process.
    pid BIGINT,                  -- Process.
    tid INTEGER,                 -- Thread that made the call.
    gpu INTEGER,                 -- The GPU, where the trace says.
    kind VARCHAR,                -- device, stream or event where the host waits for that; stream_wait where a stream waits for an event.
    start_ns BIGINT,             -- Start on the host.
    end_ns BIGINT,               -- End on the host.
    correlation_id BIGINT,       -- That of its row in `api_calls`.
    waiting_stream BIGINT,       -- The stream that a stream_wait holds back.
    awaited_stream BIGINT,       -- The stream whose work is waited for; NULL for a whole device, or an event that the trace did not see recorded.
    record_correlation_id BIGINT, -- That of the call which recorded the event. Work submitted to awaited_stream before that call is waited for.
    operator VARCHAR,            -- The innermost operator that made the call, where a PyTorch trace says.
    location VARCHAR,            -- The place in the user's own code.
    model_location VARCHAR       -- As in `launches`.
);

SELECT rank_of(process) AS rank, pid_of(process) AS pid, tid, gpu, kind, start_ns, end_ns, correlation_id,
    waiting_stream, awaited_stream, record_correlation_id, operator, location, model_location
FROM _synchronisations s LEFT JOIN _wait_sites USING (process, correlation_id, start_ns)
WHERE NOT is_cut() OR EXISTS (
    FROM _kept_host_spans k WHERE k.process = s.process AND s.start_ns BETWEEN k.from_ns AND k.to_ns
)
ORDER BY start_ns, rank, correlation_id;
