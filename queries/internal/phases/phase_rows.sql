-- For each path and GPU: what the host did and declared in it, beside the totals of its work on that GPU.
-- A path with no GPU work has one row, which is on its process's GPU if that uses just one.
--
-- Runs in parts.
WITH on_host AS (
    SELECT path_id, count(*) AS instances, min(start_ns) AS start_ns, sum(end_ns - start_ns) AS host_ns,
        sum(items) AS items, count(parent_phase_id) > 0 AS has_parent,
        if(count(flops) = count(*), sum(flops), NULL) AS declared_flops,
        if(count(bytes) = count(*), sum(bytes), NULL) AS declared_bytes
    FROM ranges JOIN _range_tree USING (range_id) WHERE kind <> 'operator' GROUP BY path_id
),
only_gpus AS (SELECT process, if(min(gpu) = max(gpu), min(gpu), NULL) AS only_gpu FROM _tallies GROUP BY process)
SELECT * EXCLUDE (gpu, only_gpu), coalesce(gpu, only_gpu) AS gpu,
    on_gpu(path_id, coalesce(gpu, only_gpu)) AS phase_id,
    count(*) OVER (PARTITION BY path_id) = 1 AS is_on_one_gpu
FROM on_host JOIN _paths USING (path_id) LEFT JOIN _phase_totals USING (path_id) LEFT JOIN only_gpus USING (process)
