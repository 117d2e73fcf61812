-- The mean step of each class, with a 90% interval. Slow steps come in runs and in cycles, so the spread is that of the
-- means of up to ten batches. Few steps may agree by chance, so a spread of 5% counts as one more batch.
--
-- Runs in parts.
-- Is empty without _classes.
WITH batches AS (
    SELECT class_id, count(*) AS n, sum(end_ns - start_ns) AS ns, sum(busy_ns) AS busy_ns, sum(energy_j) AS joules,
        sum(idle_j) AS all_idle_j, sum(idle_ns) AS all_idle_ns,
        sum(micro_batches) AS passes, sum(batch_size) AS requests, if(count(tokens) = count(*), sum(tokens), NULL) AS all_tokens
    FROM (
        SELECT *, ntile(10) OVER (PARTITION BY class_id ORDER BY step_id) AS batch
        FROM _steps JOIN _step_energy USING (step_id) WHERE class_id IS NOT NULL
    ) GROUP BY class_id, batch
),
means AS (
    SELECT class_id, sum(n) AS steps, sum(ns) / steps AS step_ns, sum(busy_ns) / steps AS step_busy_ns,
        sum(joules) / steps AS step_energy_j, ratio(sum(all_idle_j), sum(all_idle_ns)) AS idle_j_per_ns,
        sum(passes) / steps AS micro_batches, sum(requests) / steps AS batch_size,
        if(count(all_tokens) = count(*), sum(all_tokens) / steps, NULL) AS tokens,
        sqrt(var_pop(ns / n) + (0.05 * step_ns) ** 2 / steps) / sqrt(count(*)) AS standard_error,
        [6.31, 2.92, 2.35, 2.13, 2.02, 1.94, 1.89, 1.86, 1.83, 1.81][count(*)] AS student_t
    FROM batches GROUP BY class_id
)
SELECT *, greatest(0, step_ns - student_t * standard_error) AS step_low_ns, step_ns + student_t * standard_error AS step_high_ns,
    family = any_value(family) FILTER (is_main) OVER (PARTITION BY process, gpu) AS is_like_main
FROM _classes JOIN means USING (class_id)
