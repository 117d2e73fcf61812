-- Synchronisations that recur in the steps, or, where there are none, in the run.
--
-- Runs in parts.
-- Is empty without _waits.
WITH places AS (
    SELECT i.gpu, path, nullif(concat_ws(', from ', model_location, location), '') AS location, count(*) AS times, sum(i.duration_ns) AS lost_ns
    FROM (FROM _typical_idle WHERE after_sync AND (step_id IS NOT NULL OR duration_ns < 1e8)) i
        LEFT JOIN phases USING (phase_id)
        ASOF LEFT JOIN (FROM synchronisations WHERE kind <> 'stream_wait') s ON s.rank = i.rank AND s.end_ns <= i.end_ns
    GROUP BY ALL
)
SELECT gpu, (FROM _framework) AS framework, sum(lost_ns) AS at_stake_ns, steps AS steady_steps,
    if(steps > 0, coalesce(step_name, 'step'), NULL) AS step,
    sum(times) / nullif(steps, 0) AS times_a_step, if(steps > 0, NULL, sum(times)) AS times_in_all,
    arg_max_null(path, lost_ns) AS path, arg_max_null(location, lost_ns) AS location
FROM places JOIN _typical_spans USING (gpu) GROUP BY gpu, steps, step_name, whole_ns
HAVING sum(times) >= if(steps > 0, 0.5 * steps, 5) AND sum(lost_ns) >= 0.01 * whole_ns
