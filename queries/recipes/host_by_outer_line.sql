-- Which lines of the outermost loop cost the host its time, with all that they call?
SELECT split_part(coalesce(callers, location), ' > ', 1) AS line, sum(step_ns) / 1e6 AS step_ms,
    sum(exposed_ns) / 1e6 AS gpu_idle_ms
FROM host_time WHERE location IS NOT NULL AND exposed_ns IS NOT NULL GROUP BY ALL ORDER BY step_ms DESC, line LIMIT 50;
