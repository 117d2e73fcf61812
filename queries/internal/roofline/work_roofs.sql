-- For each GPU and amount of work: the time that each roof demands. Pipes run side by side, so the slowest counts.
--
-- Runs in parts.
-- Is empty without _work.
WITH by_pipe AS (SELECT work_id, unnest(map_keys(pipe_flops)) AS pipe, unnest(map_values(pipe_flops)) AS flops FROM _work),
slowest AS (
    SELECT gpu, work_id,
        arg_max(pipe, (coalesce(flops / peak, 0), flops)) AS pipe,
        -- A pipe with no known peak is ignored only if it does next to nothing.
        CASE WHEN coalesce(sum(flops) FILTER (peak IS NULL), 0) < 0.001 * sum(flops)
            THEN 1e9 * max(flops / peak) END AS math_ns,
        1e9 * max(flops / coalesce(attainable, peak)) AS attainable_math_ns
    FROM by_pipe CROSS JOIN _part_gpus LEFT JOIN (SELECT *, roof AS pipe FROM _ceilings) USING (gpu, pipe)
    GROUP BY ALL
)
SELECT on_gpu(w.work_id, g.gpu) AS work_id, g.gpu, w.* EXCLUDE (work_id, pipe_flops), g.l2_bytes AS l2_size,
    slowest.pipe, math.peak AS peak_flops_per_s, memory.peak AS peak_bytes_per_s,
    math.attainable AS attainable_flops_per_s, memory.attainable AS attainable_bytes_per_s,
    coalesce(math.clock_hz, CASE WHEN slowest.pipe IS NULL THEN issue.clock_hz END) AS clock_hz,
    CASE WHEN 'override' IN (math.source, memory.source) THEN 'override'
        ELSE coalesce(math.source, memory.source) END AS peak_source,
    CASE WHEN w.flops = 0 THEN 0 ELSE math_ns END AS math_ns,
    coalesce(math.peak / math.rated, 1) AS peak_over_rated,
    1e9 * w.dram_bytes / memory.peak AS memory_ns,
    1e9 * w.instructions / issue.peak AS issue_ns,
    CASE WHEN memory.attainable IS NOT NULL
        THEN greatest(attainable_math_ns, 1e9 * w.dram_bytes / memory.attainable) END AS attainable_ns
FROM _work w CROSS JOIN _part_gpus g
    LEFT JOIN slowest ON (slowest.gpu, slowest.work_id) = (g.gpu, w.work_id)
    LEFT JOIN _ceilings math ON (math.gpu, math.roof) = (g.gpu, slowest.pipe)
    LEFT JOIN _ceilings memory ON (memory.gpu, memory.roof) = (g.gpu, 'dram')
    LEFT JOIN _ceilings issue ON (issue.gpu, issue.roof) = (g.gpu, 'issue')
