-- For each kind of id that a part of a job counts from 0: how many it has used.
--
-- Runs in parts.
SELECT *, activity_id AS launch_id, range_id AS graph_range_id, on_gpu(path_id, 0) AS phase_id FROM (
    SELECT (SELECT count(*) FROM _activities) AS activity_id,
        (SELECT count(*) FROM _ranges) AS range_id,
        (SELECT count(*) FROM _paths) AS path_id,
        (SELECT count(*) FROM _steps) AS step_id,
        (SELECT count(DISTINCT operator_id) FROM _site_rows) AS operator_id,
        (SELECT count(*) FROM _module_rows) AS module_id
)
