-- Each rank with its GPU's summary, and each GPU that has no rank. The typical one comes first: its step is the median.
-- Then come the straggler, and those whose busy time is farthest from the usual. An outlier's is over 2% from it.
WITH every_one AS (
    SELECT rank, coalesce(is_straggler, false) AS is_straggler, g.*,
        abs(coalesce(step_busy_ns / nullif(median(step_busy_ns) OVER (), 0),
            busy_ns / nullif(median(busy_ns) OVER (), 0)) - 1) AS off_median
    FROM _gpu_overview g LEFT JOIN ranks USING (gpu)
)
SELECT *, row_number() OVER (PARTITION BY steps > 0 ORDER BY coalesce(step_ns, busy_ns), gpu, rank) - 1
        = count(*) OVER (PARTITION BY steps > 0) // 2
        AND (steps > 0 OR (max(steps) OVER () = 0 AND count(*) OVER () > 8)) AS is_typical,
    CASE WHEN is_straggler THEN 'straggler' WHEN is_typical THEN 'typical' WHEN off_median > 0.02 THEN 'outlier' END AS note
FROM every_one ORDER BY is_typical DESC, is_straggler DESC, rank IS NULL, off_median DESC, gpu, rank
