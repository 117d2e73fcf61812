-- Energy that the sensor could not tell apart.
SELECT 'steady_mix' AS code, if(by_time > 0.3, 'warning', 'info') AS severity, gpu,
    'The kernels alternate too steadily for the power sensor to tell them apart: ' || concat_ws(' and ',
        if(by_model >= 0.005, percent(by_model) || ' of their energy is modelled from counters', NULL),
        if(by_time >= 0.005, percent(by_time) || if(by_model >= 0.005, '', ' of their energy') || ' is split by time', NULL)) || '.' AS message,
    if(by_time > 0.3, 'Counters would narrow the bars: capture with them, or add an .ncu-rep. ', '')
        || 'To measure one kernel, repeat it alone with `kpipe bench` or kpipe.measure_energy.' AS remedy
FROM (
    SELECT gpu, coalesce(ratio(sum(energy_j) FILTER (method = 'time_share'), sum(energy_j)), 0) AS by_time,
        coalesce(ratio(sum(energy_j) FILTER (method = 'modelled'), sum(energy_j)), 0) AS by_model
    FROM energy WHERE kind = 'kernel' GROUP BY gpu
) WHERE by_time + by_model > 0.1;
