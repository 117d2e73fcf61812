-- For each range instance and GPU: the totals of its direct members.
-- analysis/attribution/totals.py adds the ranges inside it, and combines each column as its prefix says.
-- With this many groups, if() is faster than FILTER.
--
-- Runs in parts.
-- Is empty without _paths.
SELECT member_of AS range_id, gpu,
    min(start_ns) AS min_start_ns, max(end_ns) AS max_end_ns,
    min(idle_before_ns) AS min_idle_ns, max(idle_before_ns) AS max_idle_ns,
    min(idle_before_j) AS min_idle_j, max(idle_before_j) AS max_idle_j,
    count(kernel_id) AS sum_launches,
    sum(if(kind = 'kernel', duration_ns, NULL)) AS sum_kernel_ns,
    sum(if(NOT overlapped, duration_ns, NULL)) AS sum_alone_ns,
    sum(share_ns) AS sum_share_ns,
    sum(flops) AS sum_flops, sum(tensor_flops) AS sum_tensor_flops, sum(dram_bytes) AS sum_dram_bytes,
    sum(math_ns) AS sum_math_ns,
    sum(if(flops IS NOT NULL, duration_ns, NULL)) AS sum_known_ns,
    sum(if(flops IS NOT NULL AND work_source = 'counters', duration_ns, NULL)) AS sum_counted_ns,
    sum(if(work_source = 'shapes', duration_ns, NULL)) AS sum_shapes_ns,
    sum(if(may_multiply, duration_ns, NULL)) AS sum_product_ns,
    sum(if(may_multiply AND flops IS NULL, duration_ns, NULL)) AS sum_unknown_product_ns,
    sum(energy_j) AS sum_j, sum(energy_j * low_factor) AS sum_low_j, sum(energy_j * high_factor) AS sum_high_j,
    sum(if(method = 'replayed', energy_j, NULL)) AS sum_replayed_j,
    sum(if(method = 'modelled', energy_j, NULL)) AS sum_modelled_j,
    sum(if(method = 'time_share', energy_j, NULL)) AS sum_time_share_j
FROM (
    SELECT *, kind = 'graph' OR kernel_id IN (
        SELECT kernel_id FROM _labels
        WHERE category IN ('gemm', 'convolution', 'attention', 'other') AND 'helper' NOT IN traits
    ) AS may_multiply FROM _members
) GROUP BY ALL
