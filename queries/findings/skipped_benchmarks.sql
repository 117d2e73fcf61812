-- Cases of `kpipe bench` that did not run.
--
-- Is empty without benchmarks.
SELECT 'benchmark_' || status AS finding, count(*) AS cases, operator, min(dtype) AS dtype,
    arg_min(shape, dtype) AS shape, arg_min(error, dtype) AS error
FROM benchmarks WHERE status <> 'ok' GROUP BY operator, status
