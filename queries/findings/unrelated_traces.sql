-- Traces that cannot be ranks of one job: one shares no kernel with the others, or ended before another began.
WITH used AS (SELECT input, kernel_id, start_ns, end_ns FROM _tallies JOIN _processes USING (process) WHERE kind = 'kernel'),
traces AS (
    SELECT input, min(start_ns) AS start_ns, max(end_ns) AS end_ns,
        bool_or(kernel_id IN (SELECT kernel_id FROM used GROUP BY ALL HAVING count(DISTINCT input) > 1)) AS shares_kernels
    FROM used GROUP BY input
)
SELECT arg_min(label, (shares_kernels, end_ns)) AS input,
    if(bool_and(shares_kernels), 'ended before another began', 'shares no kernel with the others') AS sign
FROM traces JOIN _inputs USING (input)
HAVING count(*) > 1 AND (NOT bool_and(shares_kernels) OR min(end_ns) < max(start_ns))
