-- The launches that have a site, summed as far as the tables of operators, modules and kernels allow.
--
-- Runs in parts.
-- Is empty without _activity_sites.
SELECT site_id, kernel_id, work_id, steady, count(*) AS launches, sum(duration_ns) AS kernel_ns, sum(portion) AS passes,
    sum(energy_j) AS energy_j, sum(energy_j * low_factor) AS energy_low_j, sum(energy_j * high_factor) AS energy_high_j,
    coalesce(sum(energy_j) FILTER (method = 'replayed'), 0) AS replayed_j,
    coalesce(sum(energy_j) FILTER (method = 'modelled'), 0) AS modelled_j,
    coalesce(sum(energy_j) FILTER (method = 'time_share'), 0) AS time_share_j
FROM _activity_sites JOIN _events USING (activity_id) WHERE kind = 'kernel' GROUP BY ALL
