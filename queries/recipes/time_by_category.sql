-- What kind of work do the time and the energy go to?
SELECT category, sum(launches) AS launches, sum(total_ns) / 1e6 AS total_ms, sum(time_share) AS time_share, sum(joules) AS energy_j
FROM kernels LEFT JOIN (SELECT kernel_id, sum(energy_j) AS joules FROM energy GROUP BY ALL) USING (kernel_id)
GROUP BY category ORDER BY total_ms DESC;
