-- How much of the kernel time has found its names in a framework's trace.
--
-- Needs all ranks.
SELECT if(sum(matched_ns) = 0, 'names_unmatched', 'names_partial') AS finding, min(lender) AS input,
    ratio(sum(matched_ns), sum(kernel_ns)) AS share
FROM _loan_totals HAVING sum(matched_ns) = 0 OR sum(matched_ns) < 0.9 * sum(kernel_ns)
