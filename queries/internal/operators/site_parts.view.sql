-- Those sums with their sites. `in_a_step` is the factor that turns a sum into its part of one steady step.
--
-- Runs in parts.
SELECT t.*, s.* EXCLUDE (site_id), steady::INT / steps AS in_a_step
FROM _site_totals t JOIN _site_rows s USING (site_id) LEFT JOIN _step_means USING (process, gpu)
