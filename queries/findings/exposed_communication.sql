-- Communication that compute does not hide.
--
-- Is empty without _collective_launches.
WITH steady AS (SELECT rank, gpu, step_id, duration_ns FROM steps WHERE steady),
in_steps AS (
    SELECT nullif(count(*), 0) AS steady_steps, sum(duration_ns) AS steady_ns,
        (SELECT coalesce(sum(exposed_ns), 0) FROM collectives SEMI JOIN steady USING (step_id)) AS steady_exposed_ns
    FROM steady SEMI JOIN (FROM ranks WHERE communication_ns > 0) USING (rank, gpu)
)
SELECT if(sum(hidden_ns) > 0.1 * least(sum(compute_ns), sum(communication_ns)), 'communication_outlasts_compute',
        'exposed_communication') AS finding,
    avg(exposed_ns) AS at_stake_ns, sum(exposed_ns) / sum(communication_ns) AS share,
    steady_steps, if(steady_steps IS NULL, at_stake_ns, steady_exposed_ns) AS cost_ns
FROM ranks, in_steps WHERE communication_ns > 0 GROUP BY steady_steps, steady_ns, steady_exposed_ns
HAVING sum(exposed_ns) >= 0.03 * sum(compute_ns) AND sum(exposed_ns) > 0 AND steady_exposed_ns >= 0.01 * coalesce(steady_ns, 0)
