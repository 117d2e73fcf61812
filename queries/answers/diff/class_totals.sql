-- For `kpipe diff`: the steps of each class, summed over ranks and GPUs. A stretch is successive steps of one class.
WITH stretches AS (
    SELECT class_id, count(*) FILTER (class_id IS DISTINCT FROM previous) AS own_stretches
    FROM (SELECT class_id, lag(class_id) OVER (ORDER BY step_id) AS previous FROM steps) GROUP BY class_id
)
SELECT name, bool_or(is_like_main) AS is_like_main, sum(steps) AS steps, max(own_stretches) AS stretches,
    sum(c.steps * step_ns) AS ns, sum(c.steps * (step_high_ns - step_ns)) AS margin_ns,
    sum(c.steps * step_energy_j) AS energy_j, sum(c.steps * items) AS items
FROM step_classes c JOIN stretches USING (class_id) GROUP BY name ORDER BY min(class_id)
