-- How well the activities go with their calls. The clocks of host and GPU agree to some microseconds.
--
-- Runs in parts.
SELECT count(*) AS activities, count(*) FILTER (call_ns IS NULL) AS without_call,
    count(*) FILTER (start_ns < call_ns - 1e6) AS early, max(call_ns - start_ns) AS earliest_ns
FROM _events
