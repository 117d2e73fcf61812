-- One row per process and GPU of which PyTorch's memory is known.
--
-- Is empty without _memory_uses.
CREATE TABLE memory_use (
    rank INTEGER,               -- Rank of the process.
    gpu INTEGER,                -- The GPU; NULL for a program on the CPU.
    peak_bytes BIGINT,          -- The most that its tensors took at once.
    peak_reserved_bytes BIGINT, -- The most that the allocator had taken from the driver.
    recorded_peak_bytes BIGINT, -- The peak of the steps that `memory` has, which `memory_peak` explains.
    batch_bytes BIGINT,         -- The part of peak_bytes that is in proportion to the batch.
    driver_bytes BIGINT,        -- What was in use beyond the allocator: the context, libraries and any other process.
    limit_bytes BIGINT,         -- The most that the allocator could take. From a trace alone, the GPU's memory less an assumed 1 GiB.
    headroom_bytes BIGINT,      -- That limit less peak_bytes; NULL if the program ran out.
    fits_batch_times DOUBLE,    -- The largest multiple of the batch that fits, erring low.
    step_growth_bytes DOUBLE,   -- By how much the tensors grow in each step, if they do so steadily.
    retries INTEGER             -- How often the allocator had to give back its cache and try again. A trace alone does not say.
);

FROM _memory_gpus ORDER BY rank, gpu;
