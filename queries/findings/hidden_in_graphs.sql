-- Graph launches that nsys recorded as a whole.
SELECT 'hidden_in_graphs' AS code, 'warning' AS severity, gpu, sum(duration_ns) AS at_stake_ns,
    format('{} of the busy time ({}) is inside CUDA graphs, whose kernels this trace does not show.',
        percent(least(1, sum(duration_ns) / busy_ns)), time_text(sum(duration_ns))) AS message,
    'Record with `kpipe capture`, or give nsys `--cuda-graph-trace=node`.' AS remedy
FROM graphs JOIN summary USING (gpu) GROUP BY gpu, busy_ns;
