-- The ranks and GPUs in the order of `notable_ranks`, each with its communication in one steady step.
WITH counted AS (
    SELECT rank, gpu, count(*) AS step_count FROM steps WHERE steady GROUP BY ALL
),
communicating AS (
    SELECT rank, gpu, sum(exposed_ns / step_count) AS step_exposed_ns, sum(exposed_wait_ns / step_count) AS step_wait_ns,
        sum(wait_energy_j / step_count) AS step_wait_energy_j
    FROM collectives SEMI JOIN (FROM steps WHERE steady) USING (step_id) JOIN counted USING (rank, gpu) GROUP BY ALL
)
FROM (SELECT *, row_number() OVER () AS position FROM _notable_ranks) LEFT JOIN communicating USING (rank, gpu) ORDER BY position
