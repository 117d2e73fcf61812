-- How far the counters reach, and how they were matched. Steady steps decide, as ncu is sent only to those.
--
-- Is empty without profiles.
WITH coverage AS (
    SELECT coalesce(
            coalesce(sum(steady_ns) FILTER (profile_id IS NOT NULL), 0) / nullif(sum(steady_ns), 0),
            coalesce(sum(duration_ns) FILTER (profile_id IS NOT NULL), 0) / sum(duration_ns)
        ) AS share,
        sum(by_duration) AS by_duration, coalesce(sum(launches) FILTER (profile_id IS NOT NULL), 0) AS counted,
        (SELECT count(*) FROM profiles) AS profile_count
    FROM _profile_uses WHERE EXISTS (FROM profiles) HAVING sum(duration_ns) > 0
)
SELECT 'counters_unmatched' AS finding, * FROM coverage WHERE counted = 0
UNION ALL SELECT 'counters_partial', * FROM coverage WHERE counted > 0 AND share < 0.9
UNION ALL SELECT 'matched_by_duration', * FROM coverage WHERE by_duration > 0.05 * counted
