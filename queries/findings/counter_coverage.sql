-- How far the counters reach, and how they were matched.
WITH coverage AS (
    SELECT sum(duration_ns) AS all_ns, coalesce(sum(duration_ns) FILTER (profile_id IS NOT NULL), 0) AS counted_ns,
        count(*) FILTER (matched_by = 'duration') AS by_duration, count(profile_id) AS counted
    FROM launches HAVING all_ns > 0 AND EXISTS (FROM profiles)
)
SELECT 'counters_unmatched' AS code, 'warning' AS severity,
    format('None of the {:,} profiles matches a launch of the trace in name, shape and duration.', (SELECT count(*) FROM profiles)) AS message,
    'Profile the same program, built the same way, with the same sizes.' AS remedy
FROM coverage WHERE counted = 0
UNION ALL
SELECT 'counters_partial', 'info',
    format('Counters cover {} of the kernel time. FLOPs and headroom leave the rest out.', percent(counted_ns / all_ns)),
    'In a capture, raise --cover or --counter-budget, or drop --kernel.'
FROM coverage WHERE counted > 0 AND counted_ns < 0.9 * all_ns
UNION ALL
SELECT 'matched_by_duration', 'info',
    format('{:,} of {:,} launches got their counters by name, shape and duration, since order could not decide.', by_duration, counted),
    'See launches.matched_by. Profiling one whole step lets order decide.'
FROM coverage WHERE by_duration > 0.05 * counted;
