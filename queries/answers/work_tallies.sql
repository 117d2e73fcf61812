-- What each rank's kernels take in one step of each class, or in the whole run if it has none, by where they come from.
SELECT l.rank, l.gpu, coalesce(class_key, -1) AS class_key, kernel_id, work_id, module_id, operator_id, phase_id, location,
    model_location, sum(coalesce(weight, 1)) AS launches, sum(l.duration_ns * coalesce(weight, 1)) AS ns,
    sum(l.energy_j * coalesce(weight, 1)) AS energy_j
FROM launches l LEFT JOIN _counted_steps USING (step_id)
WHERE weight IS NOT NULL OR (l.rank, l.gpu) NOT IN (SELECT DISTINCT (rank, gpu) FROM _counted_steps) GROUP BY ALL
UNION ALL BY NAME
SELECT gpu, -1 AS class_key, kernel_id, work_id, launches, total_ns AS ns FROM roofline
WHERE EXISTS (FROM kernels WHERE time_source = 'ncu')
UNION ALL BY NAME
SELECT -1 AS class_key, kernel_id, launches, total_ns AS ns FROM kernels WHERE time_source = 'nsys_summary'
