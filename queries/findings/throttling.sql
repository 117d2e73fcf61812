-- A clock that the power cap or heat held down. At most, the busy time would shrink as the clock rose.
SELECT if(capped, 'power_capped', 'thermal_throttling') AS code, if(c.clock_hz >= max_clock_hz, 'info', 'warning') AS severity, gpu,
    busy_ns * greatest(0, 1 - c.clock_hz / max_clock_hz) AS at_stake_ns,
    concat(
        if(capped, 'The power cap', 'Heat'), format(' held the clock down for {} of the working time', percent(greatest(capped_share, hot_share))),
        format(': {:.0f} MHz, where the roofs assume {:.0f}', nullif(c.clock_hz, max_clock_hz) / 1e6, max_clock_hz / 1e6), '.') AS message,
    if(capped, 'Judge kernels by roofline.efficiency_at_clock. Under a cap, saving joules is what saves time.',
        'Check the cooling; `nvidia-smi -q -d TEMPERATURE` shows the thresholds.') AS remedy
FROM (SELECT *, capped_share >= hot_share AS capped FROM _clocks) c JOIN gpus USING (gpu) JOIN _spans USING (gpu)
WHERE greatest(capped_share, hot_share) >= 0.1
UNION ALL
SELECT 'low_clock', 'info', gpu, NULL,
    format('The card ran at {:.0f} MHz, where the roofs assume {:.0f}.', min(observed_clock_hz) / 1e6, max(r.clock_hz) / 1e6),
    'Judge kernels by roofline.efficiency_at_clock. ncu lowers the clock unless it is given `--clock-control none`.'
FROM roofline r WHERE gpu NOT IN (SELECT gpu FROM _clocks WHERE greatest(capped_share, hot_share) >= 0.1)
GROUP BY gpu HAVING median(observed_clock_hz) < 0.93 * max(r.clock_hz);
