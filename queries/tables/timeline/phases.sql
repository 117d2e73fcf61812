-- One row per rank, GPU and NVTX path. Every figure includes the paths below it.
--
-- Runs in parts.
CREATE TABLE phases (
    phase_id BIGINT,            -- What `launches.phase_id` refers to.
    parent_id BIGINT,           -- The phase above it.
    rank INTEGER,               -- Rank of the process.
    gpu INTEGER,                -- The GPU; NULL for a phase with no GPU work, unless its process uses just one.
    path VARCHAR,               -- Push/pop ranges, outermost first, such as step/backward. Another domain shows as domain:name; / and % in a name become %2F and %25.
    name VARCHAR,               -- The innermost range's name, as given.
    kind VARCHAR,               -- push_pop; start_end, which holds every launch its process made while it was open; or inferred, a part of a training step that no range marks.
    depth INTEGER,              -- How many ranges are above it.
    instances BIGINT,           -- How many times it was entered.
    start_ns BIGINT,            -- When it was first entered.
    launches BIGINT,            -- Kernel launches whose call it holds.
    host_ns BIGINT,             -- Sum of its ranges' durations on the host.
    kernel_ns BIGINT,           -- Sum of its kernels' durations.
    busy_ns BIGINT,             -- Union of its activities.
    window_ns BIGINT,           -- Union of its instances' windows, each from its first activity's start to its last one's end.
    idle_ns BIGINT,             -- Time in those windows when the GPU ran nothing.
    replayed_launches BIGINT,   -- Launches of graph nodes that were captured in it.
    replayed_ns BIGINT,         -- Sum of their durations.
    flops DOUBLE,               -- FLOPs of the launches whose work is known, or as declared with kpipe.annotate.
    tensor_flops DOUBLE,        -- The part of them on tensor cores.
    dram_bytes DOUBLE,          -- DRAM traffic, likewise.
    work_share DOUBLE,          -- Part of the kernel time that those figures cover.
    work_source VARCHAR,        -- Where most of that came from: counters, shapes or annotation.
    peak_utilisation DOUBLE,    -- Time that its FLOPs need at the peak of their pipes, over window_ns. NULL where the FLOPs of a tenth of the products' time are unknown, where counters cover under 80% of the kernel time, or shapes under 20%.
    items DOUBLE,               -- Tokens, images or the like, as declared with kpipe.annotate.
    items_per_s DOUBLE,         -- Items over window_ns.
    energy_j DOUBLE,            -- Energy of its activities, plus idle power for idle_ns.
    energy_low_j DOUBLE,        -- Lower end of the 90% interval.
    energy_high_j DOUBLE,       -- Upper end of it.
    energy_above_idle_j DOUBLE, -- Less what an idle GPU would have drawn meanwhile.
    energy_per_item_j DOUBLE,   -- Energy over items.
    gflop_per_j DOUBLE,         -- 10⁹ FLOPs over energy; NULL likewise.
    energy_method VARCHAR,      -- measured if it had the GPU to itself for stretches that the sensor resolves; else the weakest method behind a tenth of its energy.
    step_ns DOUBLE,             -- Its wall time in one steady step, as traced: its activities, and the GPU's waits for the host in it.
    step_busy_ns DOUBLE,        -- The part of that in which the GPU ran its activities.
    step_energy_j DOUBLE        -- The energy of all that time.
);

WITH in_a_step AS (
    SELECT on_gpu(path_id, gpu) AS phase_id, wall_ns / steps AS step_ns, p.busy_ns / steps AS step_busy_ns,
        p.energy_j / steps AS step_energy_j
    FROM _phase_steps p JOIN _paths USING (path_id) JOIN _step_means USING (process, gpu)
)
SELECT phase_id, if(has_parent, on_gpu(parent_path_id, gpu), NULL) AS parent_id, rank_of(process) AS rank, gpu, path,
    name, kind, length(path) - length(replace(path, '/', '')) AS depth, instances, start_ns, host_ns,
    coalesce(sum_launches, 0) AS launches,
    coalesce(sum_kernel_ns, 0) AS kernel_ns,
    coalesce(sum_alone_ns, 0) + coalesce(together_ns, 0) AS busy_ns,
    coalesce(sum_window_ns, 0) AS window_ns,
    coalesce(sum_idle_ns, 0) AS idle_ns,
    coalesce(replayed_launches, 0) AS replayed_launches,
    coalesce(replayed_ns, 0) AS replayed_ns,
    known_flops AS flops, known_tensor_flops AS tensor_flops, known_bytes AS dram_bytes, work_share, work_source,
    if(is_partly_counted, NULL, ratio(math_ns, sum_window_ns)) AS peak_utilisation,
    items, 1e9 * ratio(items, sum_window_ns) AS items_per_s,
    joules AS energy_j, energy_low_j, energy_high_j, energy_above_idle_j, energy_method,
    ratio(joules, items) AS energy_per_item_j,
    if(is_partly_counted, NULL, ratio(known_flops / 1e9, joules)) AS gflop_per_j, step_ns, step_busy_ns, step_energy_j
FROM _phase_rows JOIN _phase_work USING (phase_id) JOIN _phase_energy USING (phase_id) LEFT JOIN in_a_step USING (phase_id)
UNION ALL BY NAME FROM _inferred_totals
ORDER BY rank, gpu, phase_id;
