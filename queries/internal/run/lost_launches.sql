-- The launch calls of which the trace has no work, although that work has run.
--
-- Runs in parts.
-- Is empty without _api_calls.
WITH launch_calls AS NOT MATERIALIZED (
    SELECT process, tid, start_ns, end_ns, correlation_id, correlation_id >> 10 AS bucket FROM _api_calls
    WHERE contains(name, 'LaunchKernel') OR contains(name, 'LaunchCooperative') OR contains(name, 'GraphLaunch')
),
recorded AS NOT MATERIALIZED (SELECT *, correlation_id >> 10 AS bucket FROM _activities),
-- Counting is far cheaper than joining, and most traces have lost nothing.
short_buckets AS (
    SELECT process, bucket FROM (
        SELECT process, bucket, 1 AS owed FROM launch_calls
        UNION ALL SELECT process, bucket, -1 FROM recorded WHERE kernel_id IS NOT NULL AND in_graph IS NOT true
    ) GROUP BY ALL HAVING sum(owed) > 0
),
answered AS (SELECT process, tid, correlation_id, call_ns, call_end_ns FROM recorded SEMI JOIN short_buckets USING (process, bucket)),
unanswered AS (
    FROM launch_calls SEMI JOIN short_buckets USING (process, bucket) ANTI JOIN answered USING (process, correlation_id)
),
-- While a graph is captured, a launch only records its kernel.
captures AS (
    SELECT process, start_ns, contains(name, 'Begin') AS is_capturing FROM _api_calls
    WHERE (contains(name, 'BeginCapture') OR contains(name, 'EndCapture')) AND EXISTS (FROM short_buckets)
),
-- Work that was still queued when the trace closed is not lost. A wait shows that it ran, if the trace goes on afterwards.
known_until AS (
    SELECT process, max(time_ns) AS until_ns FROM (
        SELECT process, call_ns AS time_ns, true AS is_work FROM _activities
        UNION ALL
        SELECT process, start_ns, false
        FROM _waits JOIN (SELECT process, max(start_ns) AS last_call_ns FROM _api_calls GROUP BY process) USING (process)
        WHERE end_ns <= last_call_ns
    ) WHERE EXISTS (FROM short_buckets) GROUP BY process HAVING bool_or(is_work)
)
SELECT u.process, u.start_ns AS time_ns
FROM unanswered u JOIN known_until USING (process)
    ASOF LEFT JOIN captures c ON c.process = u.process AND c.start_ns <= u.start_ns
    ASOF LEFT JOIN answered a ON a.process = u.process AND a.tid = u.tid AND a.call_ns < u.end_ns
-- A runtime call and the driver call inside it have one kernel between them.
WHERE u.start_ns < until_ns AND is_capturing IS NOT true AND coalesce(a.call_end_ns <= u.start_ns, true)
