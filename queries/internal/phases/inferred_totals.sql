-- The rows of `phases` for the parts of a training step that no range marks. A wait belongs to the phase that follows it.
--
-- Runs in parts.
-- Is empty without _inferred_paths.
WITH sums AS (
    SELECT inferred_path_id AS path_id, e.gpu, count(DISTINCT step_id) AS instances, min(call_ns) AS start_ns,
        count(kernel_id) AS launches, coalesce(sum(duration_ns) FILTER (e.kind = 'kernel'), 0) AS kernel_ns, sum(share_ns) AS busy_ns,
        sum(least(gap_ns, greatest(0, e.start_ns - s.start_ns))) AS idle_ns, sum(energy_j) AS busy_j,
        sum(share_ns) FILTER (steady) AS steady_busy_ns, sum(energy_j) FILTER (steady) AS steady_j,
        sum(least(gap_ns, greatest(0, e.start_ns - s.start_ns))) FILTER (steady) AS steady_idle_ns
    FROM _events e JOIN (SELECT step_id, start_ns FROM _steps) s USING (step_id) WHERE inferred_path_id IS NOT NULL GROUP BY ALL
),
-- They hang below the innermost range that holds the steps' work, if there is one.
holders AS (
    SELECT process, gpu, arg_max(on_gpu(path_id, gpu), length(path)) AS parent_id, arg_max(path, length(path)) AS above
    FROM _phase_steps p JOIN _paths USING (path_id) JOIN _step_means USING (process, gpu)
    WHERE kind = 'push_pop' AND p.busy_ns >= 0.9 * steps * step_busy_ns GROUP BY process, gpu
)
SELECT on_gpu(path_id, gpu) AS phase_id, parent_id, rank_of(process) AS rank, gpu, concat_ws('/', above, name) AS path, name,
    'inferred' AS kind, length(path) - length(replace(path, '/', '')) AS depth,
    instances, start_ns, launches, kernel_ns, busy_ns, idle_ns, busy_ns + idle_ns AS window_ns, 0 AS replayed_launches,
    0 AS replayed_ns, (steady_busy_ns + steady_idle_ns) / steps AS step_ns, steady_busy_ns / steps AS step_busy_ns,
    (steady_j + coalesce(idle_j_per_ns, 0) * steady_idle_ns) / steps AS step_energy_j
FROM sums JOIN _inferred_paths USING (path_id) JOIN (SELECT process, gpu, steps, idle_j_per_ns FROM _step_means) USING (process, gpu)
    LEFT JOIN holders USING (process, gpu)
