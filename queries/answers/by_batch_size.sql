-- A server's steps by class and by batch size, which is rounded up to a power of two.
SELECT s.gpu, c.name, concat_ws(' to ', min(s.batch_size), nullif(max(s.batch_size), min(s.batch_size))) AS batch_sizes,
    count(*) AS steps, avg(duration_ns) AS step_ns, 1e9 * sum(s.tokens) / nullif(sum(duration_ns) FILTER (s.tokens > 0), 0) AS items_per_s,
    sum(energy_j) FILTER (s.tokens > 0) / sum(s.tokens) AS energy_per_item_j
FROM steps s JOIN _listed_classes c USING (class_id) WHERE s.batch_size > 0
GROUP BY s.gpu, c.name, c.is_main, ceil(log2(greatest(1, s.batch_size))) ORDER BY s.gpu, c.is_main DESC, c.name, min(s.batch_size)
