-- The steps that count in no class, by kind, on the first GPU that has steps.
SELECT kind, count(*) AS steps, sum(duration_ns) AS total_ns FROM steps
WHERE kind NOT IN ('steady', 'recurring') AND (rank, gpu) = (SELECT min((rank, gpu)) FROM steps) GROUP BY kind ORDER BY min(start_ns)
