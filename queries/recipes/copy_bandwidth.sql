-- How fast are the copies, and are they pinned?
SELECT kind, pageable, count(*) AS copies, sum(bytes) / 1e6 AS megabytes, sum(duration_ns) / 1e6 AS total_ms,
    sum(bytes) / sum(duration_ns) AS gb_per_s
FROM transfers GROUP BY ALL ORDER BY total_ms DESC;
