-- For each kind of id that a part of a job counts from 0: how many it has used.
--
-- Runs in parts.
SELECT (SELECT count(*) FROM _activities) AS activities,
    (SELECT count(*) FROM _ranges) AS ranges,
    (SELECT count(*) FROM _paths) + (SELECT count(*) FROM _inferred_paths) AS paths,
    on_gpu((SELECT count(*) FROM _paths) + (SELECT count(*) FROM _inferred_paths), 0) AS phases,
    (SELECT count(*) FROM _steps) AS steps,
    (SELECT count(*) FROM _classes) AS classes,
    (SELECT count(DISTINCT operator_id) FROM _site_rows) AS operators,
    (SELECT count(*) FROM _module_rows) AS modules
