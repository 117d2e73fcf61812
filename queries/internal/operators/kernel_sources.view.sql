-- For each kernel: its time by operator and class of module.
--
-- Runs in parts.
SELECT kernel_id, operator, class_name, sum(kernel_ns) AS kernel_ns
FROM _site_parts LEFT JOIN (SELECT module_id, class_name FROM _module_rows) USING (module_id) GROUP BY ALL
