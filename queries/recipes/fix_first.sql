-- Which kernels should I fix first, and what limits each?
SELECT label, sum(headroom_ns) / 1e6 AS headroom_ms, sum(total_ns) / 1e6 AS total_ms, arg_max(bound, total_ns) AS bound,
    arg_max(note, total_ns) AS note
FROM roofline WHERE headroom_ns > 0 GROUP BY label ORDER BY headroom_ms DESC LIMIT 10;
