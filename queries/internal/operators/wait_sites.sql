-- For each synchronisation: its operator and its place in the user's code, from its own trace or from a lender's.
-- A lender's stands for one of the run if both are the same in number after an activity with the same site.
--
-- Runs in parts.
-- Is empty without _synchronisations.
WITH lent_sites AS (
    SELECT lender, position, call_ns, hash(transfer, operator, modules, location, model_location) AS site
    FROM _lent_activities WHERE call_ns IS NOT NULL
),
theirs AS (
    SELECT w.lender, site, w.operator, w.location, w.model_location,
        row_number() OVER (PARTITION BY w.lender, a.position ORDER BY w.start_ns) AS number
    FROM _lent_waits w ASOF JOIN lent_sites a ON a.lender = w.lender AND a.call_ns <= w.start_ns
),
unambiguous AS (
    SELECT lender, site, number, min(operator) AS operator, min(location) AS location, min(model_location) AS model_location
    FROM theirs WHERE coalesce(operator, location, model_location) IS NOT NULL
    GROUP BY ALL HAVING count(DISTINCT (operator, location, model_location)) = 1
),
borrowers AS (
    SELECT process, activity_id, a.call_ns, lender, site
    FROM _activities a LEFT JOIN _loans USING (activity_id) LEFT JOIN lent_sites USING (lender, position)
    WHERE EXISTS (FROM _loans) AND a.call_ns IS NOT NULL
),
ours AS (
    SELECT w.process, correlation_id, start_ns, lender, site,
        row_number() OVER (PARTITION BY activity_id ORDER BY start_ns) AS number
    FROM (FROM _synchronisations WHERE kind <> 'stream_wait' AND EXISTS (FROM _loans)) w
        ASOF JOIN borrowers a ON a.process = w.process AND a.call_ns <= w.start_ns
)
SELECT DISTINCT ON (process, correlation_id, start_ns) * EXCLUDE (is_lent) FROM (
    SELECT process, correlation_id, start_ns, operator, location, model_location, true AS is_lent
    FROM ours JOIN unambiguous USING (lender, site, number)
    UNION ALL
    SELECT process, correlation_id, start_ns, operator, location, model_location, false
    FROM _own_sites SEMI JOIN _synchronisations USING (process, correlation_id, start_ns)
) ORDER BY coalesce(location, model_location) IS NULL, is_lent
