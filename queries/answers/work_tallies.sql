-- What each rank's kernels take in one steady step, or in the whole run if it has none, by where they come from.
WITH counted AS (
    SELECT rank, gpu, count(*) AS step_count FROM steps WHERE steady GROUP BY ALL
)
SELECT rank, gpu, kernel_id, work_id, module_id, operator_id, phase_id, nullif(concat_ws(', from ', model_location, location), '') AS location,
    count(*) / coalesce(min(step_count), 1) AS launches, sum(duration_ns) / coalesce(min(step_count), 1) AS ns,
    sum(energy_j) / coalesce(min(step_count), 1) AS energy_j
FROM launches LEFT JOIN counted USING (rank, gpu) LEFT JOIN (SELECT step_id, steady FROM steps) USING (step_id)
WHERE steady OR step_count IS NULL GROUP BY ALL
UNION ALL BY NAME
SELECT gpu, kernel_id, work_id, launches, total_ns AS ns FROM roofline
WHERE EXISTS (FROM kernels WHERE time_source = 'ncu')
UNION ALL BY NAME
SELECT kernel_id, launches, total_ns AS ns FROM kernels WHERE time_source = 'nsys_summary'
