-- For each profile: what its counters tell the kernel's author.
--
-- Is empty without _counters.
WITH single AS (
    SELECT profile_id,
        max(value) FILTER (metric = 'launch__registers_per_thread') AS counted_registers,
        sum(value) FILTER (metric IN ('launch__shared_mem_per_block_static', 'launch__shared_mem_per_block_dynamic')) AS counted_shared_bytes,
        32 * sum(value) FILTER (metric SIMILAR TO 'l1tex__t_sectors_pipe_lsu_mem_local_op_(ld|st)\.sum') AS local_bytes,
        max(value) FILTER (metric = 'sm__warps_active.avg.pct_of_peak_sustained_active') / 100 AS occupancy,
        max(value) FILTER (metric = 'sm__maximum_warps_per_active_cycle_pct') / 100 AS theoretical_occupancy
    FROM _counters GROUP BY profile_id
),
-- Each resource allows so many blocks on an SM. Of those that allow the fewest, the first in this list is named.
limiters AS (
    SELECT profile_id, arg_min(words, (value, place)) AS occupancy_limiter
    FROM _counters JOIN (
        VALUES (1, 'registers', 'registers'), (2, 'shared_mem', 'shared memory'), (3, 'warps', 'block size'),
            (4, 'blocks', 'block size'), (5, 'barriers', 'barriers')
    ) AS resources(place, suffix, words) ON metric = 'launch__occupancy_limit_' || suffix
    GROUP BY profile_id
),
-- Loads and stores each have a count of sectors, and a mean of the bytes used in each.
accesses AS (
    SELECT profile_id, sum(sectors.value * used.value) AS asked_bytes, ratio(asked_bytes, 32 * sum(sectors.value)) AS sector_use
    FROM _counters sectors JOIN _counters used USING (profile_id), (VALUES ('ld'), ('st')) AS operations(operation)
    WHERE sectors.metric = 'l1tex__t_sectors_pipe_lsu_mem_global_op_' || operation || '.sum'
        AND used.metric = 'smsp__sass_average_data_bytes_per_sector_mem_global_op_' || operation || '.ratio'
        AND sectors.metric LIKE 'l1tex__t_sectors%' AND used.metric LIKE 'smsp__sass_average_data%'
    GROUP BY profile_id
),
stall_shares AS (
    SELECT profile_id, regexp_extract(metric, 'stalled_(\w+)_per_issue', 1) AS reason,
        ratio(value, sum(value) OVER (PARTITION BY profile_id)) AS share
    FROM _counters WHERE metric LIKE 'smsp__average_warps_issue_stalled_%_per_issue_active.ratio'
),
main_stalls AS (
    SELECT profile_id, array_to_string(list(format('{} {:.0f}%', reason, 100 * share) ORDER BY share DESC)[:3], ', ') AS stalls
    FROM stall_shares WHERE share >= 0.1 AND reason <> 'selected' GROUP BY profile_id
)
SELECT * REPLACE (if(theoretical_occupancy < 1, occupancy_limiter, NULL) AS occupancy_limiter)
FROM single LEFT JOIN limiters USING (profile_id) LEFT JOIN accesses USING (profile_id) LEFT JOIN main_stalls USING (profile_id)
