-- Ranks without a trace. A lone rank's trace is a usual input, and only matters here if it communicates.
--
-- Is empty without _missing_ranks.
SELECT if(given > 1, 'ranks_missing', 'one_rank_of_many') AS finding, given + missing AS job_size, missing, listed
FROM (SELECT count(DISTINCT rank) AS given, sum(communication_ns) AS communication_ns FROM ranks), (
    SELECT count(*) AS missing, array_to_string(min(rank, 8), ', ') || if(missing > 8, ', …', '') AS listed FROM _missing_ranks
)
WHERE missing > 0 AND (given > 1 OR communication_ns > 0)
