-- The classes of each GPU's first rank, the main one first and then by their time, with the user's lines that run them.
WITH chains AS (
    SELECT rank, class_id, string_split(concat_ws(' > ', callers, location), ' > ') AS chain, step_ns
    FROM host_time WHERE location IS NOT NULL AND exposed_ns IS NOT NULL
),
frames AS (
    SELECT class_id, depth, regexp_replace(chain[depth], ':\d+$', '') AS file,
        try_cast(regexp_extract(chain[depth], '\d+$') AS INTEGER) AS line, sum(step_ns) / any_value(class_ns) AS share,
        share > max(share) OVER (PARTITION BY rank, depth, chain[depth]) / 2 AS is_own
    FROM (SELECT *, sum(step_ns) OVER (PARTITION BY class_id) AS class_ns FROM chains), generate_series(1, len(chain)) AS t(depth)
    GROUP BY rank, class_id, depth, chain[depth]
),
-- The loop's body is the outermost function in which the time spreads over several lines, and not main() or its caller.
bodies AS (
    SELECT class_id, depth, file FROM frames GROUP BY class_id, depth, file HAVING sum(share) > 0.5
    QUALIFY row_number() OVER (PARTITION BY class_id ORDER BY if(max(share) < 0.9, depth, NULL), depth DESC) = 1
),
-- A step's edges are a little off. So lines that weigh far more in another class are left out, and 5% at either end.
spans AS (
    SELECT class_id, file, min(line) FILTER (until > 0.05) AS first, min(line) FILTER (until >= 0.95) AS last
    FROM (
        SELECT *, sum(share) OVER (PARTITION BY class_id ORDER BY line) / sum(share) OVER (PARTITION BY class_id) AS until
        FROM frames SEMI JOIN bodies USING (class_id, depth, file) WHERE is_own
    ) GROUP BY class_id, file HAVING sum(share) > 0.75
)
SELECT c.*, file || ':' || first || if(last > first, '-' || last, '') AS lines
FROM step_classes c LEFT JOIN spans USING (class_id)
QUALIFY rank = min(rank) OVER (PARTITION BY gpu) ORDER BY gpu, is_main DESC, time_share DESC
