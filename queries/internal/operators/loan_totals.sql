-- How much of the kernel time has names, where any are lent, in steady steps and outside them.
--
-- Runs in parts.
-- Is empty without _first_lender.
WITH named AS (
    SELECT activity_id FROM _loans UNION SELECT activity_id FROM _enclosed
    UNION SELECT activity_id FROM _activity_sites WHERE (SELECT bool_or(is_same_run) FROM _first_lender)
)
SELECT input, is_same_run, steady, sum(duration_ns) AS kernel_ns,
    coalesce(sum(duration_ns) FILTER (activity_id IN (FROM named)), 0) AS lent_ns
FROM _first_lender, _events
WHERE kind = 'kernel' GROUP BY ALL
