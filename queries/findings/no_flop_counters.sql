-- Profiles that lack the metrics for a roofline.
SELECT 'no_flop_counters' AS code, 'warning' AS severity,
    format('{} of {} profiled kernels lack {}, so they have no place on the roofline.',
        count(DISTINCT kernel_id) FILTER (flops IS NULL OR dram_bytes IS NULL), count(DISTINCT kernel_id),
        concat_ws(' and ', if(bool_or(flops IS NULL), 'FLOP counts for the pipes they use', NULL),
            if(bool_or(dram_bytes IS NULL), 'DRAM traffic', NULL))) AS message,
    'Use `kpipe capture`, or give ncu `--set roofline` or `--set full` (in CSV, with `--page raw`), or `--metrics '
    || 'regex:sm__ops_path_tensor_src_.*sum$,regex:smsp__sass_thread_inst_executed_op_[fdh].*sum$,dram__bytes.sum,'
    || 'gpu__time_duration.sum`.' AS remedy
FROM roofline WHERE work_source = 'counters' HAVING bool_or(flops IS NULL OR dram_bytes IS NULL);
