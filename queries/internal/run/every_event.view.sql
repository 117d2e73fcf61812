-- Every activity, with all that the Python nodes found out about it. docs/internals.md lists the columns.
--
-- Runs in parts.
SELECT * REPLACE (on_gpu(work_id, gpu) AS work_id),
    end_ns - start_ns AS duration_ns,
    1 / pass_size AS portion,  -- of its work, which an annotation may declare for a pass of several launches
    on_gpu(path_id, gpu) AS phase_id,
    on_gpu(inferred_path_id, gpu) AS inferred_phase_id
FROM _analysed_activities
