-- What the run lacks.
SELECT 'no_power' AS finding WHERE traced() AND NOT EXISTS (FROM _placements WHERE has_power)
UNION ALL SELECT 'no_counters' WHERE EXISTS (FROM kernels) AND NOT EXISTS (FROM _work)
UNION ALL SELECT 'no_trace' WHERE NOT traced() AND EXISTS (FROM profiles)
UNION ALL SELECT 'cut_needs_trace'
    WHERE NOT traced() AND EXISTS (FROM kernels) AND (cut_start_ns() > -1e18 OR cut_end_ns() < 1e18)
