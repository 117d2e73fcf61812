-- Graph launches that nsys recorded as a whole.
--
-- Is empty without graphs.
SELECT gpu, sum(duration_ns) AS at_stake_ns, least(1, sum(duration_ns) / busy_ns) AS share
FROM graphs JOIN summary USING (gpu) GROUP BY gpu, busy_ns HAVING share >= 0.01
