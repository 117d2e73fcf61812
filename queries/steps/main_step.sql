-- For each card: the repeating phase that holds most of its work, if there is one.
CREATE TABLE _main_step AS
SELECT gpu, rank, path, name, instances, phase_id FROM phases JOIN (SELECT gpu, busy_ns AS all_ns FROM summary) USING (gpu)
WHERE instances >= 3 AND busy_ns >= 0.5 * all_ns AND kind = 'push_pop'
QUALIFY row_number() OVER (PARTITION BY gpu ORDER BY depth, busy_ns DESC, phase_id) = 1;
