-- Why was the GPU idle, and before which phase?
SELECT coalesce(marked.path, inferred.path, '(no range)') AS path, count(*) AS gaps,
    coalesce(sum(i.host_ns) FILTER (after_sync), 0) / 1e6 AS after_sync_ms,
    coalesce(sum(i.host_ns) FILTER (NOT after_sync), 0) / 1e6 AS host_late_ms, sum(queued_ns) / 1e6 AS queued_ms
FROM idle i LEFT JOIN phases marked USING (phase_id) LEFT JOIN phases inferred ON inferred.phase_id = inferred_phase_id
GROUP BY ALL ORDER BY sum(duration_ns) DESC LIMIT 20;
