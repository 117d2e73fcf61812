-- For each path and GPU: the totals of its instances. Where their windows overlap, the overlap counts once.
-- Instances whose work runs from 0 to 5 and from 3 to 9 have a window of 9.
--
-- Runs in parts.
WITH RECURSIVE overlapping AS (SELECT member_of, gpu, start_ns, end_ns FROM _members WHERE overlapped),
captured AS (
    SELECT if(r.kind = 'operator', parent_phase_id, r.range_id) AS member_of, gpu, count(*) AS launches, sum(duration_ns) AS ns
    FROM _events e JOIN _range_tree t ON t.range_id = e.graph_range_id JOIN _ranges r ON r.range_id = t.range_id
    WHERE e.kind = 'kernel' AND graph_range_id IS NOT NULL GROUP BY ALL
),
ancestry AS (
    SELECT range_id AS member_of, path_id, parent_phase_id FROM _range_tree
    WHERE kept AND range_id IN (SELECT member_of FROM overlapping UNION SELECT member_of FROM captured)
    UNION ALL
    SELECT member_of, above.path_id, above.parent_phase_id
    FROM ancestry JOIN _range_tree above ON above.range_id = ancestry.parent_phase_id
),
instance_windows AS (
    SELECT *,
        beyond(min_start_ns, max_end_ns, max(max_end_ns) OVER earlier) AS sum_window_ns,
        beyond(min_idle_ns, max_idle_ns, max(max_idle_ns) OVER earlier) AS sum_idle_ns,
        beyond(min_idle_j, max_idle_j, max(max_idle_j) OVER earlier) AS sum_idle_j
    FROM _instance_totals
    WINDOW earlier AS (PARTITION BY path_id, gpu ORDER BY min_start_ns, range_id ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)
),
sums AS (
    SELECT path_id, gpu, count(*) AS windows, max(max_end_ns) - min(min_start_ns) AS hull_ns, sum(COLUMNS('^sum_'))
    FROM instance_windows GROUP BY ALL
),
overlap_union AS (
    SELECT path_id, gpu, sum(added_ns) AS together_ns FROM (
        SELECT a.path_id, gpu, beyond(start_ns, end_ns, max(end_ns) OVER earlier) AS added_ns
        FROM overlapping JOIN ancestry a USING (member_of)
        WINDOW earlier AS (
            PARTITION BY a.path_id, gpu ORDER BY start_ns, end_ns ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
        )
    ) GROUP BY ALL
),
replays AS (
    SELECT path_id, gpu, sum(launches) AS replayed_launches, sum(ns) AS replayed_ns
    FROM captured JOIN ancestry USING (member_of) GROUP BY ALL
)
FROM sums LEFT JOIN overlap_union USING (path_id, gpu) FULL JOIN replays USING (path_id, gpu)
