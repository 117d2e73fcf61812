-- For each profile, and for none: the launches that it stands for.
--
-- Runs in parts.
SELECT profile_id, count(*) AS launches, count(*) FILTER (matched_by = 'duration') AS by_duration, sum(duration_ns) AS duration_ns,
    sum(duration_ns) FILTER (steady) AS steady_ns
FROM _events WHERE kind = 'kernel' GROUP BY profile_id
