-- One row per rank, card and NVTX path. Every figure includes the paths below it.
CREATE TABLE phases (
    phase_id BIGINT,            -- What `launches.phase_id` refers to.
    parent_id BIGINT,           -- The phase above it.
    rank INTEGER,               -- Rank of the process.
    gpu INTEGER,                -- The card; NULL for a phase with no GPU work, unless its process uses just one.
    path VARCHAR,               -- Push/pop ranges, outermost first, such as step/backward. Another domain shows as domain:name; / and % in a name become %2F and %25.
    name VARCHAR,               -- The innermost range's name, as given.
    kind VARCHAR,               -- push_pop, or start_end: such a phase holds every launch its process made while it was open.
    depth INTEGER,              -- How many ranges are above it.
    instances BIGINT,           -- How many times it was entered.
    start_ns BIGINT,            -- When it was first entered.
    launches BIGINT,            -- Kernel launches whose call it holds.
    host_ns BIGINT,             -- Sum of its ranges' durations on the host.
    kernel_ns BIGINT,           -- Sum of its kernels' durations.
    busy_ns BIGINT,             -- Union of its activities.
    window_ns BIGINT,           -- Union of its instances' windows, each from its first activity's start to its last one's end.
    idle_ns BIGINT,             -- Time in those windows when the card ran nothing.
    replayed_launches BIGINT,   -- Launches of graph nodes that were captured in it.
    replayed_ns BIGINT,         -- Sum of their durations.
    flops DOUBLE,               -- FLOPs of the launches whose work is known, or as declared with kpipe.annotate.
    tensor_flops DOUBLE,        -- The part of them on tensor cores.
    dram_bytes DOUBLE,          -- DRAM traffic, likewise.
    work_share DOUBLE,          -- Part of the kernel time that those figures cover.
    work_source VARCHAR,        -- Where most of that came from: counters, shapes or annotation.
    peak_utilisation DOUBLE,    -- Time that its FLOPs need at the peak of their pipes, over window_ns. NULL where counters cover under 80% of the kernel time.
    items DOUBLE,               -- Tokens, images or the like, as declared with kpipe.annotate.
    items_per_s DOUBLE,         -- Items over window_ns.
    energy_j DOUBLE,            -- Energy of its activities, plus idle power for idle_ns.
    energy_low_j DOUBLE,        -- Lower end of the 90% interval.
    energy_high_j DOUBLE,       -- Upper end of it.
    energy_above_idle_j DOUBLE, -- Less what an idle card would have drawn meanwhile.
    energy_per_item_j DOUBLE,   -- Energy over items.
    gflop_per_j DOUBLE,         -- 10⁹ FLOPs over energy; NULL likewise.
    energy_method VARCHAR       -- measured if it had the card to itself for stretches that the sensor resolves; else the weakest method behind a tenth of its energy.
);

INSERT INTO phases BY NAME
WITH hosted AS (
    SELECT path_id, count(*) AS instances, min(start_ns) AS start_ns, sum(end_ns - start_ns) AS host_ns,
        sum(items) AS items, count(parent_phase_id) > 0 AS has_parent,
        if(count(flops) = count(*), sum(flops), NULL) AS declared_flops,
        if(count(bytes) = count(*), sum(bytes), NULL) AS declared_bytes
    FROM ranges JOIN _range_tree USING (range_id) WHERE kind <> 'operator' GROUP BY path_id
),
only_cards AS (SELECT process, if(min(gpu) = max(gpu), min(gpu), NULL) AS only_gpu FROM _tallies GROUP BY process),
joined AS (
    SELECT * EXCLUDE (gpu), coalesce(gpu, only_gpu) AS gpu,
        coalesce(sum_counted_ns, 0) < 0.9 * sum_kernel_ns AND declared_flops IS NOT NULL
            AND count(*) OVER (PARTITION BY path_id) = 1 AS declared,
        sum_j + sum_idle_j AS joules
    FROM hosted JOIN _paths USING (path_id) LEFT JOIN _phase_totals USING (path_id) LEFT JOIN only_cards USING (process)
),
judged AS (
    SELECT j.*, idle_w, margin, idle_low, idle_high,
        if(declared, declared_flops, sum_flops) AS known_flops,
        -- Shapes leave out kernels with few FLOPs. Counters of only some kernels may leave out those with the most.
        NOT declared AND sum_counted_ns >= sum_known_ns / 2 AND sum_known_ns < 0.8 * sum_kernel_ns AS partly_counted,
        sum_share_ns >= 0.98 * (sum_window_ns - sum_idle_ns)
            AND (sum_window_ns / windows >= measurable_ns OR hull_ns >= measurable_ns AND sum_window_ns >= 0.95 * hull_ns)
            AS measured
    FROM joined j LEFT JOIN _card_energy USING (gpu)
)
SELECT on_card(path_id, gpu) AS phase_id, if(has_parent, on_card(parent_path_id, gpu), NULL) AS parent_id,
    rank_of(process) AS rank, gpu, path, name, kind, length(path) - length(replace(path, '/', '')) AS depth,
    instances, start_ns, coalesce(sum_launches, 0) AS launches, host_ns, coalesce(sum_kernel_ns, 0) AS kernel_ns,
    coalesce(sum_alone_ns, 0) + coalesce(together_ns, 0) AS busy_ns, coalesce(sum_window_ns, 0) AS window_ns,
    coalesce(sum_idle_ns, 0) AS idle_ns, coalesce(replayed_launches, 0) AS replayed_launches,
    coalesce(replayed_ns, 0) AS replayed_ns,
    known_flops AS flops,
    if(declared AND sum_flops IS DISTINCT FROM declared_flops AND coalesce(sum_known_ns < sum_kernel_ns, true), NULL, sum_tensor_flops) AS tensor_flops,
    if(declared, declared_bytes, sum_dram_bytes) AS dram_bytes,
    if(declared, 1, ratio(coalesce(sum_known_ns, 0), sum_kernel_ns)) AS work_share,
    CASE WHEN declared THEN 'annotation' WHEN sum_counted_ns >= sum_known_ns / 2 THEN 'counters'
        WHEN sum_shapes_ns >= sum_known_ns / 2 THEN 'shapes' WHEN sum_flops IS NOT NULL THEN 'annotation' END AS work_source,
    if(partly_counted, NULL, ratio(sum_math_ns * coalesce(ratio(known_flops, sum_flops), 1), sum_window_ns)) AS peak_utilisation,
    items, 1e9 * ratio(items, sum_window_ns) AS items_per_s,
    joules AS energy_j,
    if(measured, joules * (1 - margin - 0.01), sum_low_j + sum_idle_j * idle_low) AS energy_low_j,
    if(measured, joules * (1 + margin + 0.01), sum_high_j + sum_idle_j * idle_high) AS energy_high_j,
    sum_j - idle_w * sum_share_ns / 1e9 AS energy_above_idle_j,
    ratio(joules, items) AS energy_per_item_j,
    if(partly_counted, NULL, ratio(known_flops / 1e9, joules)) AS gflop_per_j,
    if(measured AND joules IS NOT NULL, 'measured',
        weakest_method(sum_j, coalesce(sum_modelled_j, 0), coalesce(sum_time_share_j, 0))) AS energy_method
FROM judged ORDER BY rank, gpu, path_id;
