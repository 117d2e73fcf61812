-- One row per part of a steady step's length with no profiler. Only making one of these shorter makes the step shorter.
-- The rows of a rank and GPU sum to its `plain_step_ns`.
--
-- Is empty without _plain_steps.
CREATE TABLE critical_path (
    rank INTEGER,     -- Rank of the process.
    gpu INTEGER,      -- The GPU.
    kind VARCHAR,     -- kernel, transfer, launch (the calls, and the delays before their work starts) or host (its own work, and waits for input).
    kernel_id BIGINT, -- Row of `kernels`, for a kernel.
    phase_id BIGINT,  -- The innermost phase of the activity, or the one that the host was in.
    step_ns DOUBLE    -- Its time in one step.
);

WITH scaled AS (
    SELECT process, gpu, kind, kernel_id, phase_id, ns * least(1, plain_step_ns / greatest(simulated_ns, 1)) AS ns
    FROM _path_sums JOIN _plain_steps USING (process, gpu)
),
-- What the simulated steps lack of the mean step is a rare stall of the host.
stalls AS (
    SELECT process, gpu, 'host' AS kind, plain_step_ns - coalesce(sum(ns), 0) AS ns
    FROM _plain_steps LEFT JOIN scaled USING (process, gpu) GROUP BY process, gpu, plain_step_ns
)
SELECT rank_of(process) AS rank, gpu, kind, kernel_id, phase_id, sum(ns) AS step_ns
FROM (FROM scaled UNION ALL BY NAME FROM stalls) GROUP BY ALL HAVING step_ns > 1e-3
ORDER BY rank, gpu, step_ns DESC, kernel_id;
