-- Matrix products on the plain pipes of a card that has tensor cores: by their counters, or else by their names.
SELECT 'gemm_off_tensor_cores' AS code, 'warning' AS severity, gpu,
    sum(total_ns - least(total_ns, coalesce(sol_mem_ns * r.launches, 0))) AS at_stake_ns,
    format('Matrix products, such as {}, spend {} off the tensor cores.', arg_max(label, total_ns), time_text(sum(total_ns))) AS message,
    'Use bf16 or fp16, or allow TF32 (torch.set_float32_matmul_precision("high")), with sizes that are multiples of 8.' AS remedy
FROM roofline r JOIN (SELECT gpu, compute_capability FROM gpus) USING (gpu)
WHERE category = 'gemm' AND compute_capability::DOUBLE >= 7 AND bound IS DISTINCT FROM 'memory'
    AND NOT regexp_matches(name, '(?i)gemv|splitKreduce')
    AND if(work_source = 'counters' AND flops IS NOT NULL, flops > 0 AND tensor_flops = 0,
        regexp_matches(name, '(?i)(^|[^a-z0-9])[sd]gemm|simt|ffma') AND NOT regexp_matches(name, '(?i)tensorop|tf32'))
GROUP BY gpu HAVING sum(total_ns) >= 0.01 * (SELECT sum(total_ns) FROM roofline all_rows WHERE all_rows.gpu = r.gpu);
