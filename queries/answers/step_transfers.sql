-- Each GPU's copies in a steady step, by direction and kind of host memory. The longest come first.
SELECT gpu, replace(kind, '_', ' ') || if(pageable, ', pageable', '') AS direction, count(*) / min(steps) AS copies,
    sum(bytes / steps) AS bytes, sum(duration_ns / steps) AS step_ns, 1e9 * sum(bytes) / nullif(sum(duration_ns), 0) AS bytes_per_s
FROM transfers SEMI JOIN (FROM steps WHERE steady) USING (step_id) JOIN (SELECT gpu, steps FROM summary) USING (gpu)
GROUP BY gpu, direction ORDER BY gpu, step_ns DESC, direction
