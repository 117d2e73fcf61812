-- What takes most of each GPU's steady step: kernel, transfer, communication or host. The largest part comes first.
-- The critical path decides. Where that is unknown, the parts are those of the GPU's own time, and idle time is the host's.
-- So they are where the path runs through the host and yet the GPU hardly idles, since the host alone could win little.
WITH paths AS (
    SELECT gpu, CASE WHEN category = 'communication' THEN category WHEN kind = 'launch' THEN 'host' ELSE kind END AS limited_by,
        sum(critical_path.step_ns) AS ns
    FROM critical_path LEFT JOIN kernels USING (kernel_id) GROUP BY ALL
),
on_path AS (
    SELECT paths.* FROM paths JOIN summary USING (gpu)
    QUALIFY arg_max(limited_by, ns) OVER (PARTITION BY gpu) <> 'host' OR step_busy_ns <= 0.9 * plain_step_ns
),
others AS (FROM summary WHERE steps > 0 AND gpu NOT IN (SELECT gpu FROM on_path)),
work AS (
    SELECT gpu, 'transfer' AS limited_by, step_id, duration_ns AS ns FROM transfers SEMI JOIN others USING (gpu)
    UNION ALL SELECT gpu, 'communication', step_id, exposed_ns FROM collectives SEMI JOIN others USING (gpu)
),
not_kernels AS (
    SELECT gpu, limited_by, sum(ns / steps) AS ns
    FROM work SEMI JOIN (FROM steps WHERE steady) USING (step_id) JOIN others USING (gpu) GROUP BY ALL
)
FROM (
    FROM on_path
    UNION ALL FROM not_kernels
    UNION ALL SELECT gpu, 'host', step_ns - step_busy_ns FROM others
    UNION ALL SELECT gpu, 'kernel', step_busy_ns - (SELECT coalesce(sum(ns), 0) FROM not_kernels n WHERE n.gpu = others.gpu) FROM others
) ORDER BY gpu, ns DESC, limited_by
