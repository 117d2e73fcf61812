-- Each recording of memory, with the run's number for its GPU. CUDA's number decides among a rank's GPUs.
--
-- Is empty without _memory_uses.
WITH used AS (SELECT DISTINCT rank_of(process) AS rank, gpu, ordinal FROM _tallies JOIN _gpus USING (gpu))
SELECT u.* REPLACE (coalesce(u.gpu, used.gpu) AS gpu) FROM _memory_uses u LEFT JOIN used USING (rank)
QUALIFY row_number() OVER (PARTITION BY recording ORDER BY ordinal IS DISTINCT FROM device, used.gpu) = 1
