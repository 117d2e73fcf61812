-- One row per owner of what is alive at the peak of the recorded steps. The bytes add up to that peak.
--
-- Is empty without _memory_owners.
CREATE TABLE memory_peak (
    rank INTEGER,           -- Rank of the process.
    gpu INTEGER,            -- The GPU.
    kind VARCHAR,           -- parameters, gradients, optimizer (its state), activations (kept for backward), temporary or other.
    module_id BIGINT,       -- The innermost module, if it is in `modules`. In backward, that whose forward it undoes.
    module VARCHAR,         -- Its path. A snapshot does not name modules.
    class_name VARCHAR,     -- Its class.
    operator VARCHAR,       -- The operator that asked for them.
    location VARCHAR,       -- The line in the user's own code.
    model_location VARCHAR, -- As in `launches`.
    tensors BIGINT,         -- How many blocks there are. What was there before a trace began may be one.
    bytes BIGINT            -- Their size.
);

SELECT rank, gpu, kind, module_id, module, class_name, operator, location, model_location, sum(tensors) AS tensors, sum(bytes) AS bytes
FROM _memory_owners JOIN _memory_gpus USING (recording)
    LEFT JOIN (SELECT rank, gpu, path AS module, min(module_id) AS module_id FROM modules GROUP BY ALL) USING (rank, gpu, module)
GROUP BY ALL ORDER BY rank, gpu, bytes DESC, kind, module, operator, location, model_location;
