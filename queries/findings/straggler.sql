-- A rank that the others keep waiting for, what that costs them, and the phase in which it falls behind.
WITH its_collectives AS (
    SELECT collective_id FROM collectives JOIN ranks USING (rank, gpu) WHERE came_last AND is_straggler
),
waits AS (
    FROM collectives WHERE NOT came_last AND collective_id IN (FROM its_collectives)
),
others AS (
    SELECT sum(exposed_wait_ns) / count(DISTINCT rank) AS lost_ns, sum(wait_energy_j) AS lost_j FROM waits
),
in_a_step AS (
    SELECT sum(exposed_wait_ns / step_count) / count(DISTINCT rank) AS step_lost_ns,
        sum(wait_energy_j / step_count) AS step_lost_j
    FROM waits JOIN (SELECT step_id, steady FROM steps) USING (step_id)
        JOIN (SELECT rank, gpu, count(*) AS step_count FROM steps WHERE steady GROUP BY ALL) USING (rank, gpu)
    WHERE steady
),
longer AS (
    SELECT path, max(depth) AS depth,
        max(step_ns) FILTER (is_straggler) - median(step_ns) FILTER (NOT is_straggler) AS longer_ns
    FROM phases JOIN ranks USING (rank, gpu) GROUP BY path
),
-- The innermost phase that explains half of the waiting or more.
culprit AS (
    SELECT arg_max(path, (depth, longer_ns)) AS phase, arg_max(longer_ns, (depth, longer_ns)) AS longer_ns
    FROM longer, in_a_step WHERE longer_ns > step_lost_ns / 2
)
SELECT gpu, lost_ns AS at_stake_ns, rank, times_last, lost_j, step_lost_ns, step_lost_j, phase, longer_ns,
    (SELECT count(DISTINCT collective_id) FROM collectives) AS collectives
FROM ranks, others, in_a_step, culprit WHERE is_straggler
