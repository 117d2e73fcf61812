-- For each GPU with steps: the time before the first and after the last.
SELECT gpu, greatest(0, min(s.start_ns) - any_value(whole.start_ns)) AS before_ns,
    greatest(0, any_value(whole.end_ns) - max(s.end_ns)) AS after_ns
FROM steps s JOIN summary whole USING (gpu) GROUP BY gpu ORDER BY gpu
