-- For each GPU: the wall time and the busy time of its steady steps, or of its whole span if it has none.
-- A loss is judged against whole_ns. With no steps that is the busy time, since a span can be mostly set-up.
--
-- Runs in parts.
SELECT gpu, coalesce(m.steps, 0) AS steps, step_name, coalesce(m.steps * step_ns, end_ns - start_ns) AS span_ns,
    coalesce(m.steps * step_busy_ns, busy_ns) AS busy_ns, coalesce(m.steps * step_ns, _spans.busy_ns) AS whole_ns
FROM _spans LEFT JOIN (FROM _step_means WHERE leads_gpu) m USING (gpu)
