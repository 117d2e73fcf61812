-- Each GPU's idle time in one step of each class, or in the whole run if it has none, by the phase whose work ends each
-- gap and by cause. The most comes first. A gap that begins before the first step is not that step's. An inferred phase stands
-- in for no range, for a library's, and for the one around the whole step.
WITH gaps AS (
    SELECT i.*, coalesce(class_key, -1) AS class_key, coalesce(weight, 1) AS weight
    FROM idle i LEFT JOIN _counted_steps s USING (step_id)
    WHERE i.start_ns >= s.start_ns OR i.gpu NOT IN (SELECT gpu FROM _counted_steps)
)
SELECT gpu, rank, class_key, coalesce(inferred.path, marked.path, '(no range)') AS path,
    sum(weight) AS gaps, sum(weight * duration_ns) AS total_ns,
    sum(weight * host_ns) FILTER (after_sync) AS sync_ns, sum(weight * host_ns) FILTER (NOT after_sync) AS host_ns,
    sum(weight * queued_ns) AS queued_ns, sum(weight * duration_ns) FILTER (host_ns IS NULL) AS unknown_ns
FROM gaps LEFT JOIN (SELECT phase_id, path FROM phases) marked USING (phase_id)
    LEFT JOIN (SELECT phase_id AS own_id, parent_id, path FROM phases) inferred ON own_id = inferred_phase_id
        AND (marked.path IS NULL OR contains(marked.path, ':') OR parent_id = gaps.phase_id)
GROUP BY ALL ORDER BY total_ns DESC
