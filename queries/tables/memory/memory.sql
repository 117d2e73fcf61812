-- One row per moment at which PyTorch's memory changed in the recorded steps. For other programs, one per reading of the driver's figure.
CREATE TABLE memory (
    rank INTEGER,             -- Rank of the process; NULL for the driver's figure.
    gpu INTEGER,              -- The GPU.
    time_ns BIGINT,           -- On the run's clock. A snapshot counts from its own first event.
    allocated_bytes BIGINT,   -- What tensors took.
    reserved_bytes BIGINT,    -- What the allocator had reserved, or else what the driver had given to all processes.
    batch_bytes BIGINT,       -- The part of allocated_bytes that is in proportion to the batch.
    parameters_bytes BIGINT,  -- The part of it that has this kind in `memory_peak`.
    gradients_bytes BIGINT,   -- Likewise.
    optimizer_bytes BIGINT,   -- Likewise.
    activations_bytes BIGINT, -- Likewise.
    temporary_bytes BIGINT,   -- Likewise.
    other_bytes BIGINT        -- Likewise.
);

FROM (
    SELECT rank, gpu, l.* FROM _memory_levels l JOIN _memory_gpus USING (recording)
    UNION ALL BY NAME
    SELECT gpu, time_ns, value::BIGINT AS reserved_bytes FROM power_samples
    WHERE signal = 'memory_used_bytes' AND NOT EXISTS (FROM _memory_levels)
) ORDER BY rank, gpu, moment, time_ns;
