-- Energy that the sensor could not tell apart.
--
-- Is empty without energy.
WITH shares AS (
    SELECT gpu, coalesce(ratio(sum(energy_j) FILTER (method = 'time_share'), sum(energy_j)), 0) AS by_time,
        coalesce(ratio(sum(energy_j) FILTER (method = 'modelled'), sum(energy_j)), 0) AS by_model
    FROM energy WHERE kind = 'kernel' GROUP BY gpu
)
SELECT if(by_time > 0.3, 'steady_mix_without_counters', 'steady_mix') AS finding, gpu,
    if(by_model >= 0.005, by_model, NULL) AS modelled, if(by_time >= 0.005, by_time, NULL) AS split_by_time
FROM shares WHERE by_time + by_model > 0.1
