-- What ranks lose to one another.
SELECT 'straggler' AS code, 'warning' AS severity, gpu, lost_ns AS at_stake_ns,
    concat(format('Rank {} comes last to {:,} of {:,} collectives. Each other rank waits {} for it with nothing else to do',
            rank, times_last, (SELECT count(DISTINCT collective_id) FROM collectives), time_text(lost_ns)),
        format(', and together they draw {:.3g} J meanwhile', joules), '.') AS message,
    'Compare its compute_ns in `ranks`, and its clock in `summary`, with the others'': uneven work, a slow host or a hot card.' AS remedy
FROM ranks, (
    SELECT sum(exposed_wait_ns) / count(DISTINCT rank) AS lost_ns, sum(wait_energy_j) AS joules FROM collectives
    WHERE NOT came_last AND collective_id IN (SELECT collective_id FROM collectives JOIN ranks USING (rank, gpu) WHERE came_last AND is_straggler)
) WHERE is_straggler
UNION ALL
SELECT 'exposed_communication', 'warning', NULL, avg(exposed_ns),
    format('{} of the communication is not hidden behind compute: {} a rank.', percent(sum(exposed_ns) / sum(communication_ns)), time_text(avg(exposed_ns))),
    'Overlap it with compute on another stream, or send less. `ranks` tells waiting from transfer.'
FROM ranks WHERE communication_ns > 0 HAVING sum(exposed_ns) >= 0.03 * sum(compute_ns) AND sum(exposed_ns) > 0
UNION ALL
SELECT 'clocks_unchecked', 'info', NULL, NULL,
    'No collectives tie these traces together, so times on different hosts are only as close as the hosts'' wall clocks.',
    'Durations are not affected. See ranks.clock_method.'
FROM ranks HAVING bool_or(clock_error_ns IS NULL) AND (count(DISTINCT host) > 1 OR bool_or(clock_method = 'none'));
