-- The ranks that communicate, a straggler first. Of more than eight, the typical one follows, whose exposed
-- communication is the median, and then those that are farthest from that. An outlier's differs from it by over 2% of its
-- time at work.
WITH placed AS (
    SELECT *, count(*) OVER () > 8 AS is_large, abs(exposed_ns - median(exposed_ns) OVER ()) AS off_median_ns,
        row_number() OVER (ORDER BY exposed_ns, rank, gpu) - 1 = count(*) OVER () // 2 AND is_large AS is_typical
    FROM ranks WHERE communication_ns > 0
)
SELECT *, CASE WHEN is_straggler THEN 'straggler' WHEN is_typical THEN 'typical'
    WHEN is_large AND off_median_ns > 0.02 * (compute_ns + exposed_ns) THEN 'outlier' END AS note
FROM placed ORDER BY is_straggler DESC, is_typical DESC, if(is_large, off_median_ns, 0) DESC, rank, gpu
