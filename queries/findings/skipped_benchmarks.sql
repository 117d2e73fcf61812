-- Cases of `kpipe bench` that did not run, or ran at another limit than was asked for.
SELECT 'benchmark_' || status AS code, 'warning' AS severity,
    format('{} of the {} cases did not run, such as {} {}: {}', count(*), operator, min(dtype), arg_min(shape, dtype), arg_min(error, dtype)) AS message,
    'See benchmarks.status and benchmarks.error.' AS remedy
FROM benchmarks WHERE status <> 'ok' GROUP BY operator, status
UNION ALL
SELECT DISTINCT 'limit_not_applied', 'warning',
    format('{:.0f} W was asked for, and the card enforced {:.0f} W.', requested_limit_w, power_limit_w),
    'Another limit, such as the chassis''s, is in force. Go by benchmarks.power_limit_w.'
FROM benchmarks WHERE abs(requested_limit_w - power_limit_w) >= 1;
