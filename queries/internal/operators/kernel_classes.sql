-- The kernels, each with the category of the operators that account for over half of its time, if they have one.
--
-- Runs in parts.
WITH by_category AS (
    SELECT kernel_id, operator_category, sum(kernel_ns) AS category_ns
    FROM _site_totals JOIN _site_rows USING (site_id) GROUP BY kernel_id, operator_category
    QUALIFY 2 * category_ns > sum(category_ns) OVER (PARTITION BY kernel_id)
)
SELECT * EXCLUDE (operator_category) REPLACE (if(is_settled, category, coalesce(operator_category, category)) AS category)
FROM _labels LEFT JOIN by_category USING (kernel_id)
