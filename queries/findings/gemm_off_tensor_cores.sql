-- Matrix products on the plain pipes of a GPU that has tensor cores: by their counters, or else by their names.
--
-- Runs in parts.
WITH in_steps AS (SELECT work_id, sum(duration_ns) AS steady_ns FROM _tallies WHERE steady GROUP BY ALL)
SELECT gpu, (FROM _framework) AS framework,
    CASE WHEN arg_max(precision, total_ns) IN ('fp16', 'bf16') THEN 'gemm_of_odd_size'
        WHEN min(compute_capability::DOUBLE) < 8 THEN 'gemm_needs_fp16'
        -- cuDNN has a switch of its own, and hands some convolutions and a recurrent layer's products to cuBLAS.
        WHEN EXISTS (FROM _labels WHERE category = 'gemm' AND precision = 'tf32')
            AND NOT EXISTS (FROM _labels WHERE category = 'convolution' OR 'cudnn_recurrent' IN traits) THEN 'gemm_of_odd_size'
        ELSE 'gemm_off_tensor_cores' END AS finding,
    sum(total_ns - least(total_ns, coalesce(sol_mem_ns * r.launches, 0))) AS at_stake_ns,
    arg_max(label, total_ns) AS kernel, sum(coalesce(steady_ns, total_ns)) AS cost_ns, min(steps) AS steady_steps
FROM roofline r JOIN (SELECT gpu, compute_capability FROM gpus) USING (gpu)
    JOIN (SELECT kernel_id, traits, precision FROM _labels) USING (kernel_id)
    LEFT JOIN in_steps USING (work_id) LEFT JOIN (SELECT gpu, steps, whole_ns FROM _typical_spans WHERE steps > 0) USING (gpu)
WHERE category = 'gemm' AND compute_capability::DOUBLE >= 7 AND bound IS DISTINCT FROM 'memory'
    AND precision IS DISTINCT FROM 'fp64'
    AND gpu NOT IN (SELECT gpu FROM _ceilings GROUP BY gpu HAVING bool_or(roof = 'fp32') AND NOT bool_or(roof LIKE 'tensor%'))
    AND (steps IS NULL OR steady_ns > 0)
    AND NOT list_has_any(traits, ['by_vector', 'helper'])
    AND if(work_source = 'counters' AND flops IS NOT NULL, flops > 0 AND tensor_flops = 0, 'plain_product' IN traits)
GROUP BY gpu HAVING cost_ns >= 0.01 * coalesce(min(whole_ns), (SELECT sum(total_ns) FROM roofline all_rows WHERE all_rows.gpu = r.gpu))
