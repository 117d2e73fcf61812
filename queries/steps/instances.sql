-- For each range instance and card: the totals of its direct members. models/rollup.py adds the ranges inside it.

-- An activity is a direct member of its innermost push/pop range, and of every start/end range that holds it.
CREATE VIEW _members AS
SELECT phase_range_id AS member_of, w.* FROM _worked w
    WHERE phase_range_id IN (SELECT range_id FROM _ranges WHERE kind = 'push_pop')
UNION ALL
SELECT s.range_id, w.* FROM _span_members s JOIN _worked w USING (activity_id);

-- FILTER is slower than if() with this many groups.
CREATE TABLE _own_totals AS
SELECT member_of AS range_id, gpu,
    min(start_ns) AS first_ns, max(end_ns) AS last_ns,
    min(idle_before_ns) AS idle_from_ns, max(idle_before_ns) AS idle_to_ns,
    min(idle_before_j) AS idle_from_j, max(idle_before_j) AS idle_to_j,
    count(kernel_id) AS sum_launches,
    sum(if(kind = 0, duration_ns, NULL)) AS sum_kernel_ns,
    sum(if(NOT overlapped, duration_ns, NULL)) AS sum_alone_ns,
    sum(share_ns) AS sum_share_ns,
    sum(flops) AS sum_flops, sum(tensor_flops) AS sum_tensor_flops, sum(dram_bytes) AS sum_dram_bytes,
    sum(math_ns) AS sum_math_ns,
    sum(if(flops IS NOT NULL, duration_ns, NULL)) AS sum_known_ns,
    sum(if(flops IS NOT NULL AND work_source = 'counters', duration_ns, NULL)) AS sum_counted_ns,
    sum(if(work_source = 'shapes', duration_ns, NULL)) AS sum_shapes_ns,
    sum(energy_j) AS sum_j, sum(energy_j * low) AS sum_low_j, sum(energy_j * high) AS sum_high_j,
    sum(if(method = 2, energy_j, NULL)) AS sum_modelled_j, sum(if(method = 3, energy_j, NULL)) AS sum_time_share_j
FROM _members GROUP BY ALL;
