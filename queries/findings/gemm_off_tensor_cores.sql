-- Matrix products on the plain pipes of a GPU that has tensor cores: by their counters, or else by their names.
--
-- Runs in parts.
SELECT gpu, sum(total_ns - least(total_ns, coalesce(sol_mem_ns * r.launches, 0))) AS at_stake_ns,
    arg_max(label, total_ns) AS kernel, sum(total_ns) AS time_ns
FROM roofline r JOIN (SELECT gpu, compute_capability FROM gpus) USING (gpu)
WHERE category = 'gemm' AND compute_capability::DOUBLE >= 7 AND bound IS DISTINCT FROM 'memory'
    AND (gpu NOT IN (SELECT gpu FROM _step_means) OR work_id IN (SELECT work_id FROM _tallies WHERE steady))
    AND NOT regexp_matches(name, '(?i)gemv|splitKreduce')
    AND if(work_source = 'counters' AND flops IS NOT NULL, flops > 0 AND tensor_flops = 0,
        regexp_matches(name, '(?i)(^|[^a-z0-9])[sd]gemm|simt|ffma') AND NOT regexp_matches(name, '(?i)tensorop|tf32'))
GROUP BY gpu HAVING sum(total_ns) >= 0.01 * (SELECT sum(total_ns) FROM roofline all_rows WHERE all_rows.gpu = r.gpu)
