-- The places at which the host leaves a GPU idle, for one step, with the line at which a loader's workers spend the most.
WITH places AS (
    SELECT rank, is_worker, operator, location, arg_max(function, step_ns) AS function,
        arg_max_null(model_location, step_ns) AS model_location, cause, sum(step_ns) AS step_ns, sum(exposed_ns) AS exposed_ns
    FROM (SELECT * REPLACE (if(operator IS NULL, cause, nullif(cause, 'backward')) AS cause) FROM host_time)
    WHERE exposed_ns IS NOT NULL OR is_worker
    -- Plain Python inside a library is told apart by its line there. In a Trainer, all of it has one line of the user's.
    GROUP BY rank, is_worker, operator, location, cause, if(operator IS NULL AND cause IS NULL, model_location, NULL)
)
FROM places QUALIFY NOT is_worker OR row_number() OVER (PARTITION BY rank, is_worker ORDER BY step_ns DESC, location) = 1
ORDER BY coalesce(exposed_ns, step_ns) DESC, operator, location, cause
