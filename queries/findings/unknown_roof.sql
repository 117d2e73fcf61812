-- Work whose roof is not known, or that claims to beat it.
SELECT 'unknown_dtype' AS code, 'info' AS severity,
    format('{} kernels have declared FLOPs but no known element type, so their roof is unknown.', count(DISTINCT label)) AS message,
    'Name it with --dtype, or with kpipe.annotate(dtype=…).' AS remedy
FROM roofline WHERE work_source <> 'counters' AND flops > 0 AND pipe IS NULL HAVING count(*) > 0
UNION ALL
SELECT 'unknown_peak', 'info',
    format('The inputs do not give this card''s peak for {}.', string_agg(DISTINCT roof, ', ' ORDER BY roof)),
    'Give the peaks with --peaks FILE, or export ncu''s report with `--page raw`.'
FROM (
    SELECT pipe AS roof FROM roofline WHERE pipe IS NOT NULL AND sol_math_ns IS NULL
    UNION ALL SELECT 'dram' FROM roofline WHERE dram_bytes IS NOT NULL AND peak_bytes_per_s IS NULL
) HAVING count(*) > 0
UNION ALL
SELECT 'above_roof', 'warning',
    format('{} runs at {} of its roof, which cannot be.', arg_max(label, efficiency), percent(max(efficiency))),
    'Check its declared work, --dtype, --causal and --peaks. A sparse or masked product does less than its shapes say.'
FROM roofline WHERE efficiency > 1.05 HAVING count(*) > 0;
