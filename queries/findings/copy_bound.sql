-- Copies over the bus that leave the SMs idle. Those from pageable memory have a finding of their own.
-- A moment that a copy shares with a kernel counts half in its share_ns.
--
-- Runs in parts.
SELECT gpu, framework, sum(2 * share_ns - duration_ns) AS at_stake_ns, at_stake_ns / busy_ns AS share,
    steps AS steady_steps, ratio(sum(bytes), sum(duration_ns)) AS gb_per_s
FROM _typical_events JOIN _typical_spans USING (gpu), _framework
WHERE transfer IN ('host_to_device', 'device_to_host') AND pageable IS NOT true AND 2 * share_ns > duration_ns
GROUP BY gpu, framework, steps, busy_ns, whole_ns HAVING share >= 0.3 AND at_stake_ns >= 0.01 * whole_ns
