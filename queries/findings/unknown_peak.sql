-- Work on a roof whose peak is not known.
--
-- Is empty without _work.
SELECT string_agg(DISTINCT roof, ', ' ORDER BY roof) AS roofs FROM (
    SELECT pipe AS roof FROM roofline WHERE pipe IS NOT NULL AND sol_math_ns IS NULL
    UNION ALL SELECT 'dram' FROM roofline WHERE dram_bytes IS NOT NULL AND peak_bytes_per_s IS NULL
) HAVING count(*) > 0
