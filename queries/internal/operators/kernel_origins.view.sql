-- For each kernel: the operator, and the class of module, that account for over half of its time.
WITH parts AS (SELECT *, sum(kernel_ns) OVER (PARTITION BY kernel_id) AS all_ns FROM _kernel_sources),
by_operator AS (SELECT kernel_id, operator FROM parts GROUP BY ALL HAVING 2 * sum(kernel_ns) > max(all_ns)),
by_class AS (SELECT kernel_id, class_name FROM parts GROUP BY ALL HAVING 2 * sum(kernel_ns) > max(all_ns))
SELECT kernel_id, operator AS main_operator, class_name AS main_module FROM by_operator FULL JOIN by_class USING (kernel_id)
