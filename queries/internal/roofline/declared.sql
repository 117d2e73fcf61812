-- For each range: what kpipe.annotate declared for it. A mark speaks of the last range pushed on its thread.
--
-- Runs in parts.
-- Is empty without _marks.
SELECT range_id, any_value(name) AS name,
    min(value) FILTER (key = 'flops') AS flops,
    min(value) FILTER (key = 'bytes') AS bytes,
    min(value) FILTER (key = 'items') AS items,
    min(split_part(key, '=', 2)) FILTER (key LIKE 'dtype=%') AS dtype
FROM _marks m ASOF JOIN (FROM _ranges WHERE kind = 'push_pop') r
    ON m.process = r.process AND m.tid = r.tid AND m.time_ns >= r.start_ns
WHERE m.time_ns <= r.end_ns GROUP BY range_id
