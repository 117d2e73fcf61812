-- What is alive at each peak: what lasts from step to step by its kind, and the rest by the line that made it.
SELECT rank, gpu, kind, sum(tensors) AS tensors, sum(bytes) AS bytes,
    if(kind IN ('parameters', 'gradients', 'optimizer'), NULL, coalesce(model_location, location)) AS line,
    if(line IS NULL, NULL, arg_max(coalesce(class_name, operator), bytes)) AS maker
FROM memory_peak GROUP BY rank, gpu, kind, line ORDER BY rank, gpu, sum(bytes) DESC, kind, line
