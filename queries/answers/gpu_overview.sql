-- Each GPU with its summary.
SELECT *, gpu IN (SELECT gpu FROM step_classes WHERE NOT is_main) AS has_other_classes
FROM gpus JOIN summary USING (gpu) ORDER BY gpu
