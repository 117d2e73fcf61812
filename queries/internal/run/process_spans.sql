-- For each process and GPU that it used: when its activities ran, and when its trace was on.
--
-- Runs in parts.
SELECT process, gpu, start_ns, end_ns, recorded_from_ns, recorded_to_ns
FROM (SELECT process, gpu, min(start_ns) AS start_ns, max(end_ns) AS end_ns FROM _activities GROUP BY ALL)
    JOIN _processes USING (process)
