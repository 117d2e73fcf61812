-- For each phase: its FLOPs and bytes. An annotation stands in unless counters cover nine tenths of its kernel time.
--
-- Runs in parts.
SELECT phase_id,
    coalesce(sum_counted_ns, 0) < 0.9 * sum_kernel_ns AND declared_flops IS NOT NULL AND is_on_one_gpu AS is_declared,
    if(is_declared, declared_flops, sum_flops) AS known_flops,
    if(is_declared, declared_bytes, sum_dram_bytes) AS known_bytes,
    -- An annotation does not say which pipe it means, unless its launches got the very same work.
    CASE WHEN is_declared AND sum_flops IS DISTINCT FROM declared_flops AND coalesce(sum_known_ns < sum_kernel_ns, true)
        THEN NULL ELSE sum_tensor_flops END AS known_tensor_flops,
    if(is_declared, 1, ratio(coalesce(sum_known_ns, 0), sum_kernel_ns)) AS work_share,
    CASE WHEN is_declared THEN 'annotation'
        WHEN sum_counted_ns >= sum_known_ns / 2 THEN 'counters'
        WHEN sum_shapes_ns >= sum_known_ns / 2 THEN 'shapes'
        WHEN sum_flops IS NOT NULL THEN 'annotation' END AS work_source,
    -- Shapes leave out kernels with few FLOPs. Counters of only some kernels may leave out those with the most.
    -- So may shapes that cover next to nothing, or that leave out a matrix product, a graph or a custom kernel.
    NOT is_declared AND (sum_counted_ns >= sum_known_ns / 2 AND sum_known_ns < 0.8 * sum_kernel_ns
        OR sum_shapes_ns >= sum_known_ns / 2 AND sum_known_ns < 0.2 * sum_kernel_ns
        OR coalesce(sum_unknown_product_ns > 0.1 * sum_product_ns, false)) AS is_partly_counted,
    sum_math_ns * coalesce(ratio(known_flops, sum_flops), 1) AS math_ns
FROM _phase_rows
