-- For each card and amount of work: the time that each roof demands. Pipes run side by side, so the slowest counts.
CREATE TABLE _work_roofs AS
WITH pipes AS (
    SELECT gpu, work_id,
        arg_max(pipe, (coalesce(flops / peak, 0), flops)) AS pipe,
        -- A pipe with no known peak is ignored only if it does next to nothing.
        CASE WHEN coalesce(sum(flops) FILTER (peak IS NULL), 0) < 0.001 * sum(flops)
            THEN 1e9 * max(flops / peak) END AS math_ns,
        1e9 * max(flops / coalesce(attainable, peak)) AS attainable_math_ns
    FROM _work_pipes CROSS JOIN _cards LEFT JOIN (SELECT *, roof AS pipe FROM _ceilings) USING (gpu, pipe)
    GROUP BY ALL
)
SELECT on_card(w.work_id, c.gpu) AS work_id, c.gpu, w.* EXCLUDE (work_id), c.l2_bytes AS l2_size,
    pipes.pipe, math.peak AS peak_flops_per_s, memory.peak AS peak_bytes_per_s,
    math.attainable AS attainable_flops_per_s, memory.attainable AS attainable_bytes_per_s,
    coalesce(math.clock_hz, CASE WHEN pipes.pipe IS NULL THEN issue.clock_hz END) AS clock_hz,
    CASE WHEN 'override' IN (math.source, memory.source) THEN 'override'
        ELSE coalesce(math.source, memory.source) END AS peak_source,
    CASE WHEN w.flops = 0 THEN 0 ELSE math_ns END AS math_ns,
    1e9 * w.dram_bytes / memory.peak AS memory_ns,
    1e9 * w.instructions / issue.peak AS issue_ns,
    CASE WHEN memory.attainable IS NOT NULL
        THEN greatest(attainable_math_ns, 1e9 * w.dram_bytes / memory.attainable) END AS attainable_ns
FROM _work w CROSS JOIN _cards c
    LEFT JOIN pipes ON (pipes.gpu, pipes.work_id) = (c.gpu, w.work_id)
    LEFT JOIN _ceilings math ON (math.gpu, math.roof) = (c.gpu, pipes.pipe)
    LEFT JOIN _ceilings memory ON (memory.gpu, memory.roof) = (c.gpu, 'dram')
    LEFT JOIN _ceilings issue ON (issue.gpu, issue.roof) = (c.gpu, 'issue');

-- Each activity's part of its work.
CREATE VIEW _worked AS
SELECT e.*, w.source AS work_source, w.flops * portion AS flops, w.tensor_flops * portion AS tensor_flops,
    w.dram_bytes * portion AS dram_bytes, w.math_ns * portion AS math_ns
FROM _events e LEFT JOIN _work_roofs w USING (work_id);
