-- How much of the kernel time has borrowed its names from a framework's trace, in steady steps and outside them.
SELECT input, steady, sum(duration_ns) AS kernel_ns, coalesce(sum(duration_ns) FILTER (lender IS NOT NULL), 0) AS lent_ns
FROM _first_lender, _events LEFT JOIN (SELECT activity_id, lender FROM _loans) USING (activity_id)
WHERE kind = 'kernel' GROUP BY ALL
