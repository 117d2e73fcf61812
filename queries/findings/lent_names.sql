-- How much of the kernel time has found its names in a framework's trace. Steady steps decide, where there are any.
--
-- Is empty without _loan_totals.
WITH coverage AS (
    SELECT min(input) AS input, bool_or(is_same_run) AS is_same_run, sum(lent_ns) = 0 AS is_unmatched,
        coalesce(ratio(sum(lent_ns) FILTER (steady), sum(kernel_ns) FILTER (steady)), ratio(sum(lent_ns), sum(kernel_ns))) AS share
    FROM _loan_totals
)
SELECT CASE
        WHEN is_same_run THEN if(share < 0.5, 'own_names_scarce', 'own_names_partial')
        WHEN is_unmatched THEN 'names_unmatched'
        ELSE if(share < 0.5, 'names_scarce', 'names_partial') END AS finding,
    input, share
FROM coverage WHERE share < 0.9
