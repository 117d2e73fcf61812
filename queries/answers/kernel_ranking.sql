-- The kernels, and the annotated ranges that span unlike launches, with the most headroom first.
-- Where that is unknown, all of its time may be headroom, so that partial counters hide no large kernel.
-- A kernel can have several rows in the roofline. Its bound is that of the row with the most time.
-- Where shapes vary, only some launches have a roof. They speak for the rest only if they take about as long.
WITH sums AS (
    SELECT kernel_id, if(kernel_id IS NULL, label, NULL) AS range_name, sum(headroom_ns) AS headroom_ns,
        sum(total_ns) FILTER (bound IS NOT NULL) / sum(launches) FILTER (bound IS NOT NULL) AS known_mean_ns,
        sum(total_ns) FILTER (bound IS NOT NULL) / sum(total_ns) AS known_share,
        sum(sol_ns * launches) / nullif(sum(duration_ns * launches) FILTER (sol_ns IS NOT NULL), 0) AS efficiency,
        arg_max({bound: bound, note: note}, total_ns) FILTER (bound IS NOT NULL) AS limited_by, arg_max(pipe, total_ns) AS pipe,
        sum(launches) AS passes, sum(total_ns) AS passes_ns
    FROM roofline GROUP BY ALL
),
roofs AS (
    SELECT * REPLACE (if(is_typical, efficiency, NULL) AS efficiency, if(is_typical, limited_by, NULL) AS limited_by,
        if(known_share >= 0.5, headroom_ns, NULL) AS headroom_ns)
    FROM (SELECT *, known_share >= 0.5 OR known_mean_ns * passes / passes_ns BETWEEN 0.5 AND 2 AS is_typical FROM sums)
),
joules AS (
    SELECT kernel_id, sum(energy_j) AS energy_j, sum(energy_low_j) AS energy_low_j, sum(energy_high_j) AS energy_high_j,
        arg_max(method, energy_j) AS method
    FROM energy WHERE kind = 'kernel' GROUP BY ALL
)
SELECT coalesce(label, range_name || ' (range)') AS label, kernel_id, name, category,
    nullif(concat_ws(' in ', regexp_replace(if(main_operator = kernels.name, NULL, main_operator), '^aten::', ''), main_module), '') AS origin,
    coalesce(launches, passes) AS launches,
    coalesce(total_ns, passes_ns) AS total_ns, time_share, headroom_ns, efficiency,
    limited_by.bound, limited_by.note, pipe, energy_j, energy_low_j, energy_high_j, method
FROM kernels FULL JOIN roofs USING (kernel_id) LEFT JOIN joules USING (kernel_id)
WHERE coalesce(label, range_name) IS NOT NULL
ORDER BY coalesce(headroom_ns, kernels.total_ns, passes_ns) DESC NULLS LAST, total_ns DESC, label
