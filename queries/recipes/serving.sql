-- What do a server's steps cost, by class and batch size?
SELECT c.name AS class, s.batch_size, count(*) AS steps, avg(duration_ns) / 1e6 AS step_ms,
    1e9 * sum(s.tokens) / sum(duration_ns) AS tokens_per_s, sum(energy_j) / sum(s.tokens) AS j_per_token
FROM steps s JOIN step_classes c USING (class_id) GROUP BY ALL ORDER BY class, s.batch_size;
