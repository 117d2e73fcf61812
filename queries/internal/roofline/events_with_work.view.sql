-- Each activity with its part of its work.
--
-- Runs in parts.
SELECT e.*, w.source AS work_source, w.flops * portion AS flops, w.tensor_flops * portion AS tensor_flops,
    w.dram_bytes * portion AS dram_bytes, w.math_ns * portion AS math_ns
FROM _events e LEFT JOIN _work_roofs w USING (work_id)
