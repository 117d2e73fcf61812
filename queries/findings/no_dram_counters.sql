-- Profiles from a GPU that shares its memory with the CPU, and so has no counters for it.
--
-- Runs in parts.
-- Is empty without _profiles.
SELECT gpu FROM roofline JOIN _gpus USING (gpu)
WHERE work_source = 'counters' AND dram_bytes IS NULL AND shares_memory GROUP BY gpu ORDER BY gpu
