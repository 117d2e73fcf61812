-- For each GPU: how far the intervals of all its activities reach above their joules, and below. Cuts do not apply.
-- The idle time between them can be off too, by about 4%. Only that in steady steps counts, where there are steps.
--
-- Runs in parts.
SELECT gpu,
    0.04 * coalesce(max(to_j) FILTER (steady) - min(from_j) FILTER (steady), max(to_j) - min(from_j)) AS idle_off_j,
    sum(energy_j * (high_factor - 1)) + idle_off_j AS over_j, sum(energy_j * (1 - low_factor)) + idle_off_j AS under_j
FROM (
    SELECT gpu, steady, energy_j, low_factor, high_factor, idle_from_j AS from_j, idle_to_j AS to_j FROM _tallies WHERE NOT is_cut()
    UNION ALL
    SELECT gpu, steady, energy_j, low_factor, high_factor, idle_before_j, idle_before_j FROM _every_event WHERE is_cut()
) GROUP BY gpu
