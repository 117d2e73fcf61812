-- The activities summed as far as the tables of GPUs, ranks and energy allow, so that they need not each read them all.
--
-- Runs in parts.
SELECT gpu, process, kind, kernel_id, work_id, steady, overlapped, profile_id IS NOT NULL AS counted,
    method, low_factor, high_factor, count(*) AS activities, min(start_ns) AS start_ns, max(end_ns) AS end_ns, sum(duration_ns) AS duration_ns,
    min(idle_before_ns) AS idle_from_ns, max(idle_before_ns) AS idle_to_ns,
    min(idle_before_j) AS idle_from_j, max(idle_before_j) AS idle_to_j,
    sum(share_ns) AS share_ns, sum(energy_j) AS energy_j, sum(portion) AS passes
FROM _events GROUP BY ALL
