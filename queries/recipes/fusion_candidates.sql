-- Which pairs of light kernels follow one another, and might be fused?
WITH pairs AS (
    SELECT label, category, duration_ns, lead(label) OVER stream_order AS next_label,
        lead(category) OVER stream_order AS next_category, lead(duration_ns) OVER stream_order AS next_ns
    FROM launches JOIN kernels USING (kernel_id) WINDOW stream_order AS (PARTITION BY rank, gpu, stream ORDER BY start_ns)
)
SELECT label, next_label, count(*) AS times, sum(duration_ns + next_ns) / 1e6 AS total_ms FROM pairs
WHERE list_has_all(['elementwise', 'copy', 'normalisation', 'reduction'], [category, next_category]) AND next_label IS NOT NULL
GROUP BY ALL ORDER BY total_ms DESC LIMIT 10;
