-- One row per GPU and kernel, and one for each other kind. A GPU's rows sum to its `summary.energy_j`.
--
-- Is empty without _readings.
CREATE TABLE energy (
    gpu INTEGER,                -- The GPU.
    kind VARCHAR,               -- kernel, transfer, graph, idle, or unattributed (no trace, or work that a cut left out).
    kernel_id BIGINT,           -- Row of `kernels`.
    name VARCHAR,               -- The kernel's name; for other kinds, the kind in parentheses.
    short_name VARCHAR,         -- Likewise.
    label VARCHAR,              -- Likewise.
    launches BIGINT,            -- How many activities.
    time_ns DOUBLE,             -- Its time on the GPU. Activities that overlap share each moment evenly.
    energy_j DOUBLE,            -- All that the GPU drew in that time, static power included.
    energy_low_j DOUBLE,        -- Lower end of the 90% interval, which allows for the model's error.
    energy_high_j DOUBLE,       -- Upper end of it.
    energy_share DOUBLE,        -- Its part of the GPU's energy.
    energy_per_launch_j DOUBLE, -- Energy over launches.
    energy_above_idle_j DOUBLE, -- Less what an idle GPU would have drawn meanwhile.
    power_w DOUBLE,             -- Energy over time.
    gflop_per_j DOUBLE,         -- 10⁹ FLOPs a joule, over the launches whose work is known.
    method VARCHAR              -- measured (nothing else ran), fitted (to the power readings), replayed (its operator ran alone), modelled (from counters, shapes or its kind) or time_share.
);

WITH parts AS (
    SELECT gpu, kind::VARCHAR AS kind, kernel_id, sum(activities) AS launches,
        sum(share_ns) AS time_ns, sum(energy_j) AS joules, sum(energy_j * low_factor) AS low_j, sum(energy_j * high_factor) AS high_j,
        ratio(sum(flops * passes) / 1e9, sum(energy_j) FILTER (flops IS NOT NULL)) AS gflop_per_j, max(method)::VARCHAR AS method
    FROM _tallies LEFT JOIN (SELECT work_id, flops FROM _work_roofs) USING (work_id)
    WHERE energy_j IS NOT NULL GROUP BY gpu, kind, kernel_id
    UNION ALL BY NAME
    SELECT gpu, 'idle' AS kind, idle_ns AS time_ns, idle_j AS joules, idle_j * idle_low_factor AS low_j,
        idle_j * idle_high_factor AS high_j, idle_method AS method
    FROM _spans JOIN _gpu_energy USING (gpu)
    UNION ALL BY NAME
    SELECT gpu, 'unattributed' AS kind, outside_ns AS time_ns, other_j AS joules, other_low_j AS low_j,
        other_high_j AS high_j, other_method::VARCHAR AS method
    FROM _spans JOIN summary USING (gpu) WHERE other_j > 0
    UNION ALL BY NAME
    SELECT gpu, 'unattributed' AS kind, span_ns AS time_ns, energy_j AS joules, energy_low_j AS low_j,
        energy_high_j AS high_j, 'measured' AS method
    FROM summary WHERE busy_ns IS NULL AND energy_j IS NOT NULL
)
SELECT gpu, kind, kernel_id, coalesce(name, '(' || kind || ')') AS name,
    coalesce(short_name, '(' || kind || ')') AS short_name, coalesce(label, '(' || kind || ')') AS label,
    parts.launches, time_ns, joules AS energy_j, low_j AS energy_low_j,
    least(high_j, greatest(s.energy_high_j, joules)) AS energy_high_j, ratio(joules, s.energy_j) AS energy_share,
    joules / parts.launches AS energy_per_launch_j, joules - idle_power_w * time_ns / 1e9 AS energy_above_idle_j,
    1e9 * ratio(joules, time_ns) AS power_w, gflop_per_j, method
FROM parts JOIN summary s USING (gpu) LEFT JOIN _labels USING (kernel_id) ORDER BY gpu, joules DESC, kernel_id;
