-- What the run lacks, and how to get it.
SELECT 'no_power' AS code, 'info' AS severity, 'There is no power log, so energy is unknown.' AS message,
    'Record with `kpipe capture`, or analyse an nvidia-smi log together with the trace.' AS remedy
WHERE traced() AND NOT EXISTS (FROM _power)
UNION ALL
SELECT 'no_counters', 'info', 'There are no counters, so the kernels'' work and bounds are unknown.',
    'Analyse an .ncu-rep together with the trace. Where counters are forbidden, use `kpipe capture --shapes` or '
    || 'kpipe.annotate(flops=…, bytes=…).'
WHERE EXISTS (FROM kernels) AND NOT EXISTS (FROM _work)
UNION ALL
SELECT 'no_trace', 'info', 'There is no trace, so times are ncu''s: each kernel alone, with cold caches.',
    'Analyse an .nsys-rep of the same program together with it.'
WHERE NOT traced() AND EXISTS (FROM profiles)
UNION ALL
SELECT 'cut_needs_trace', 'warning', '--start and --end cut nothing here: counters and summaries have no timeline.',
    'Analyse the trace itself.'
WHERE NOT traced() AND EXISTS (FROM kernels) AND (cut_start_ns() > -1e18 OR cut_end_ns() < 1e18);
