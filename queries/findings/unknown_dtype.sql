-- Declared FLOPs whose pipe is not known.
--
-- Is empty without _work.
SELECT count(DISTINCT label) AS kernels
FROM roofline WHERE work_source <> 'counters' AND flops > 0 AND pipe IS NULL HAVING count(*) > 0
