-- Communication that compute does not hide.
--
-- Is empty without _collective_launches.
SELECT if(sum(hidden_ns) > 0.1 * least(sum(compute_ns), sum(communication_ns)), 'communication_outlasts_compute',
        'exposed_communication') AS finding,
    avg(exposed_ns) AS at_stake_ns, sum(exposed_ns) / sum(communication_ns) AS share
FROM ranks WHERE communication_ns > 0 HAVING sum(exposed_ns) >= 0.03 * sum(compute_ns) AND sum(exposed_ns) > 0
