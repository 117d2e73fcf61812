-- The gaps in which the GPU was not seen to idle, since its work went unrecorded. Each is known by the activity after it.
--
-- Runs in parts.
-- Is empty without _unrecorded.
SELECT DISTINCT activity_id, gpu, gap_ns
FROM _unrecorded u ASOF JOIN _every_event e ON e.process = u.process AND e.call_ns >= u.time_ns
    JOIN (SELECT gpu, start_ns AS first_ns FROM _spans) USING (gpu)
WHERE selected AND e.start_ns > first_ns
