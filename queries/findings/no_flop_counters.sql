-- Profiles that lack the metrics for a roofline.
--
-- Is empty without _profiles.
SELECT count(DISTINCT kernel_id) FILTER (flops IS NULL OR lacks_bytes) AS lacking,
    count(DISTINCT kernel_id) AS profiled,
    nullif(count(DISTINCT kernel_id) FILTER (flops IS NULL), 0) AS without_flops,
    nullif(count(DISTINCT kernel_id) FILTER (lacks_bytes), 0) AS without_bytes
FROM (
    SELECT kernel_id, flops, dram_bytes IS NULL AND shares_memory IS NOT TRUE AS lacks_bytes
    FROM roofline LEFT JOIN _gpus USING (gpu) WHERE work_source = 'counters'
) HAVING lacking > 0
