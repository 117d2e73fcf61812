-- For each path and card: the totals of its instances. Where their windows overlap, the overlap counts once.
CREATE TABLE _phase_totals AS
WITH RECURSIVE overlapping AS (SELECT member_of, gpu, start_ns, end_ns FROM _members WHERE overlapped),
captured AS (
    SELECT if(r.kind = 'operator', parent_phase_id, r.range_id) AS member_of, gpu, count(*) AS launches, sum(duration_ns) AS ns
    FROM _events e JOIN _range_tree t ON t.range_id = e.graph_range_id JOIN _ranges r ON r.range_id = t.range_id
    WHERE e.kind = 0 AND graph_range_id IS NOT NULL GROUP BY ALL
),
ancestry AS (
    SELECT range_id AS member_of, path_id, parent_phase_id FROM _range_tree
    WHERE kept AND range_id IN (SELECT member_of FROM overlapping UNION SELECT member_of FROM captured)
    UNION ALL
    SELECT member_of, above.path_id, above.parent_phase_id
    FROM ancestry JOIN _range_tree above ON above.range_id = ancestry.parent_phase_id
),
windows AS (
    SELECT *,
        greatest(0, last_ns - greatest(first_ns, max(last_ns) OVER earlier)) AS sum_window_ns,
        greatest(0, idle_to_ns - greatest(idle_from_ns, max(idle_to_ns) OVER earlier)) AS sum_idle_ns,
        greatest(0, idle_to_j - greatest(idle_from_j, max(idle_to_j) OVER earlier)) AS sum_idle_j
    FROM _instances
    WINDOW earlier AS (PARTITION BY path_id, gpu ORDER BY first_ns, range_id ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)
),
sums AS (
    SELECT path_id, gpu, count(*) AS windows, max(last_ns) - min(first_ns) AS hull_ns, sum(COLUMNS('^sum_'))
    FROM windows GROUP BY ALL
),
unions AS (
    SELECT path_id, gpu, sum(added_ns) AS together_ns FROM (
        SELECT a.path_id, gpu, greatest(0, end_ns - greatest(start_ns, max(end_ns) OVER earlier)) AS added_ns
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
FROM sums LEFT JOIN unions USING (path_id, gpu) FULL JOIN replays USING (path_id, gpu);
