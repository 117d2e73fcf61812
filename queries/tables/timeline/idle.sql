-- One row per gap in which a GPU ran nothing. A gap belongs to the activity that ends it.
--
-- Kernels from 0 to 4 and from 10 to 12, the second of whose calls returned at 7, give one gap: 3 of host_ns and 3 queued.
--
-- Runs in parts.
CREATE TABLE idle (
    gpu INTEGER,        -- The GPU.
    rank INTEGER,       -- Rank of that activity's process.
    start_ns BIGINT,    -- Start of the gap.
    end_ns BIGINT,      -- Its end.
    duration_ns BIGINT, -- End less start.
    host_ns BIGINT,     -- The part before that activity's API call had returned: the GPU waited for the host.
    queued_ns BIGINT,   -- The rest: the work was submitted and had not begun.
    after_sync BOOLEAN, -- Whether the host was late because it had waited for the GPU to drain.
    phase_id BIGINT,    -- That activity's innermost phase.
    kernel_id BIGINT,   -- That activity's kernel, if it is a launch.
    step_id BIGINT,     -- That activity's step.
    cause VARCHAR,      -- queued if most of it is; else as in `host_time` for most of the gap; else waiting_for_gpu for a short one after a synchronisation; else host.
    host_operator VARCHAR, -- The operator in which the host spent most of it, where that is known.
    host_location VARCHAR, -- Likewise the line in the user's own code.
    inferred_phase_id BIGINT -- That activity's, as in `launches`.
);

WITH gaps AS (
    SELECT gpu, process, e.start_ns - gap_ns AS start_ns, e.start_ns AS end_ns, gap_ns AS duration_ns, call_ns,
        CASE WHEN call_end_ns IS NOT NULL THEN least(gap_ns, greatest(0, call_end_ns - e.start_ns + gap_ns)) END AS host_ns,
        phase_id, kernel_id, step_id, activity_id, inferred_phase_id
    FROM _events e JOIN (SELECT gpu, start_ns AS first_ns FROM _spans) USING (gpu)
    WHERE gap_ns > 0 AND e.start_ns > first_ns AND activity_id NOT IN (SELECT activity_id FROM _unrecorded_gaps)
),
synced AS (
    SELECT g.gpu, g.start_ns FROM (FROM gaps WHERE host_ns > 0) g
        ASOF JOIN _waits w ON g.process = w.process AND g.call_ns >= w.end_ns
    WHERE w.end_ns >= g.start_ns
)
SELECT gpu, rank_of(process) AS rank, start_ns, end_ns, duration_ns, host_ns, duration_ns - host_ns AS queued_ns,
    after_sync, phase_id, kernel_id, step_id,
    CASE WHEN 2 * host_ns < duration_ns THEN 'queued' WHEN place IS NOT NULL THEN coalesce(p.cause, 'host')
        WHEN after_sync AND duration_ns < 1e6 THEN 'waiting_for_gpu' WHEN host_ns IS NOT NULL THEN 'host' END AS cause,
    operator AS host_operator, location AS host_location, inferred_phase_id
FROM (SELECT *, (gpu, start_ns) IN (SELECT (gpu, start_ns) FROM synced) AS after_sync FROM gaps)
    LEFT JOIN _gap_places USING (activity_id) LEFT JOIN _host_places p USING (process, place);
