-- Matrix products on the plain pipes of a GPU that has tensor cores: by their counters, or else by their names.
--
-- Runs in parts.
SELECT gpu, sum(total_ns - least(total_ns, coalesce(sol_mem_ns * r.launches, 0))) AS at_stake_ns,
    arg_max(label, total_ns) AS kernel, sum(total_ns) AS time_ns
FROM roofline r JOIN (SELECT gpu, compute_capability FROM gpus) USING (gpu)
    JOIN (SELECT kernel_id, traits FROM _labels) USING (kernel_id)
WHERE category = 'gemm' AND compute_capability::DOUBLE >= 7 AND bound IS DISTINCT FROM 'memory'
    AND (gpu NOT IN (SELECT gpu FROM _step_means) OR work_id IN (SELECT work_id FROM _tallies WHERE steady))
    AND NOT list_has_any(traits, ['by_vector', 'helper'])
    AND if(work_source = 'counters' AND flops IS NOT NULL, flops > 0 AND tensor_flops = 0, 'plain_product' IN traits)
GROUP BY gpu HAVING sum(total_ns) >= 0.01 * (SELECT sum(total_ns) FROM roofline all_rows WHERE all_rows.gpu = r.gpu)
