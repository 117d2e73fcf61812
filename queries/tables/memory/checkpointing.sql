-- One row per repeated class of modules, with what checkpointing all of that class would do to the recorded steps.
--
-- Is empty without _checkpointed.
CREATE TABLE checkpointing (
    rank INTEGER,            -- Rank of the process.
    gpu INTEGER,             -- The GPU.
    class_name VARCHAR,      -- The class.
    modules INTEGER,         -- How many such modules keep something for backward.
    saved_bytes BIGINT,      -- By how much the peak falls.
    after_peak_bytes BIGINT, -- The peak then.
    step_cost_ns DOUBLE      -- The kernel time that a step gains, as their forward runs again.
);

SELECT rank, gpu, c.*, recorded_peak_bytes - after_peak_bytes AS saved_bytes, step_cost_ns
FROM _checkpointed c JOIN _memory_gpus USING (recording)
    LEFT JOIN (SELECT rank, gpu, class_name, sum(step_forward_ns) AS step_cost_ns FROM modules GROUP BY ALL) USING (rank, gpu, class_name)
ORDER BY rank, gpu, saved_bytes DESC, step_cost_ns, class_name;
