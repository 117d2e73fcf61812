-- Signs that the trace does not show what happened.
WITH counted AS (
    SELECT sum(activities) AS activities, sum(without_call) AS without_call, sum(early) AS early, max(earliest_ns) AS earliest_ns
    FROM _call_tallies
)
SELECT 'calls_missing' AS finding, without_call / activities AS share, NULL AS activities, NULL AS by_ns FROM counted
WHERE without_call > 0.05 * activities AND EXISTS (FROM _inputs WHERE kind = 'trace' AND epoch_ns IS NOT NULL)
UNION ALL
SELECT 'starts_before_call', NULL, early, earliest_ns FROM counted WHERE early > 0
