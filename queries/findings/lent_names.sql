-- How much of the kernel time has found its names in a framework's trace. Steady steps decide, where there are any.
--
-- Needs all ranks.
WITH coverage AS (
    SELECT min(input) AS input, sum(lent_ns) = 0 AS is_unmatched,
        coalesce(ratio(sum(lent_ns) FILTER (steady), sum(kernel_ns) FILTER (steady)), ratio(sum(lent_ns), sum(kernel_ns))) AS share
    FROM _loan_totals
)
SELECT CASE WHEN is_unmatched THEN 'names_unmatched' WHEN share < 0.5 THEN 'names_scarce' ELSE 'names_partial' END AS finding,
    input, share
FROM coverage WHERE share < 0.9
