-- The rows of `step_classes`, less what depends on the items. The main class's time with no profiler is in `summary`.
WITH simulated AS (
    SELECT class_id, step_ns - (with_tracing_ns - simulated_ns) * least(1, step_ns / with_tracing_ns) AS simulated_ns
    FROM _simulated_steps WHERE knows_cost_of_tracing
)
SELECT c.*, rank_of(c.process) AS rank, steps * step_ns / sum(steps * step_ns) OVER (PARTITION BY c.process, c.gpu) AS time_share,
    if(is_main, p.plain_step_ns, s.simulated_ns) AS plain_ns, plain_ns AS plain_step_ns,
    step_energy_j - coalesce(idle_j_per_ns, 0) * (step_ns - plain_ns) AS plain_step_energy_j
FROM _class_means c LEFT JOIN simulated s USING (class_id) LEFT JOIN _plain_steps p USING (process, gpu)
