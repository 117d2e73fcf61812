-- Work that claims to beat its roof.
--
-- Is empty without _work.
SELECT arg_max(label, efficiency) AS kernel, max(efficiency) AS efficiency
FROM roofline WHERE roofline.efficiency > 1.05 HAVING count(*) > 0
