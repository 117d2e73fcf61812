-- The events of the main class.
FROM step_events ANTI JOIN (SELECT class_id FROM step_classes WHERE NOT is_main) USING (class_id)
