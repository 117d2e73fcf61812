-- A rank that the others keep waiting for, what that costs them, and the phase in which it falls behind.
--
-- Is empty without collectives.
WITH its_collectives AS (
    SELECT collective_id FROM collectives JOIN ranks USING (rank, gpu) WHERE came_last AND is_straggler
),
waits AS (
    FROM collectives WHERE NOT came_last AND collective_id IN (FROM its_collectives)
),
others AS (
    SELECT sum(exposed_wait_ns) / count(DISTINCT rank) AS lost_ns, sum(wait_energy_j) AS lost_j FROM waits
),
step_waits AS (
    SELECT rank, gpu, path AS waited_in, sum(exposed_wait_ns / step_count) AS wait_ns,
        sum(wait_energy_j / step_count) AS wait_j
    FROM waits SEMI JOIN (FROM steps WHERE steady) USING (step_id)
        JOIN (SELECT rank, gpu, count(*) AS step_count FROM steps WHERE steady GROUP BY ALL) USING (rank, gpu)
        LEFT JOIN (SELECT phase_id, path FROM phases) USING (phase_id)
    GROUP BY ALL
),
in_a_step AS (SELECT sum(wait_ns) / count(DISTINCT rank) AS step_lost_ns, sum(wait_j) AS step_lost_j FROM step_waits),
-- A phase that holds the collective lasts as long on every rank, so the waiting in it is taken off.
own_times AS (
    SELECT p.rank, p.gpu, path, depth, any_value(step_ns) - coalesce(sum(wait_ns), 0) AS own_ns
    FROM phases p LEFT JOIN step_waits w
        ON p.rank = w.rank AND p.gpu = w.gpu AND starts_with(waited_in || '/', path || '/')
    GROUP BY p.rank, p.gpu, path, depth
),
longer AS (
    SELECT path, max(depth) AS depth,
        max(own_ns) FILTER (is_straggler) - median(own_ns) FILTER (NOT is_straggler) AS longer_ns
    FROM own_times JOIN ranks USING (rank, gpu) GROUP BY path
),
-- The innermost phase that explains half of the waiting or more.
culprit AS (
    SELECT arg_max(path, (depth, longer_ns)) AS phase, arg_max(longer_ns, (depth, longer_ns)) AS longer_ns
    FROM longer, in_a_step WHERE longer_ns > step_lost_ns / 2
)
-- Where there are steps, cost_ns is that of one step already.
SELECT gpu, lost_ns AS at_stake_ns, rank, trace, times_last, phase, longer_ns,
    (step_lost_ns IS NOT NULL)::INT AS steady_steps, coalesce(step_lost_ns, lost_ns) AS cost_ns,
    if(step_lost_ns IS NULL, others.lost_j, step_lost_j) AS lost_j,
    (SELECT count(DISTINCT collective_id) FROM collectives) AS collectives
FROM ranks, others, in_a_step, culprit WHERE is_straggler
