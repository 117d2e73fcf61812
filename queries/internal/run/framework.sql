-- What the program is written in, by whose kernels it launches, or else by its threads and its profiler.
WITH signs AS (
    SELECT CASE WHEN library IN ('pytorch', 'inductor', 'pytorch_extension') THEN 'pytorch'
        WHEN library = 'xla' THEN 'jax' WHEN library = 'cupy' THEN 'cupy' END AS framework
    FROM _labels
    UNION ALL SELECT 'pytorch' FROM _processes WHERE len(autograd_tids) > 0
)
SELECT coalesce(
    (SELECT framework FROM signs WHERE framework IS NOT NULL GROUP BY ALL ORDER BY count(*) DESC, framework LIMIT 1),
    if(EXISTS (FROM _processes WHERE slows_host), 'pytorch', 'cuda')
) AS framework
