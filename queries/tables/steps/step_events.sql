-- One row per event in a few successive steps of each class and rank: the graph of dependencies that predictions simulate.
--
-- Runs in parts.
-- Is empty without _step_events.
CREATE TABLE step_events (
    rank INTEGER,         -- Rank of the process.
    gpu INTEGER,          -- The GPU.
    position INTEGER,     -- Its place among the events of its class, after all that it follows.
    step_id BIGINT,       -- Row of `steps`.
    kind VARCHAR,         -- On the GPU: kernel, transfer or graph. On the host: launch (a call), wait (for the GPU), loader (a wait for input) or host (work between calls).
    start_ns BIGINT,      -- Its start, as traced.
    end_ns BIGINT,        -- Its end, as traced.
    own_ns DOUBLE,        -- Its duration less any waiting in it.
    tracing_ns DOUBLE,    -- The part of that which the profiler added.
    follows INTEGER[],    -- The positions of the events that must end first. The first is its thread's last event, or its launch.
    lags_ns DOUBLE[],     -- The time from the end of each of those to its earliest start.
    not_before_ns DOUBLE, -- For a wait for input: when the input came.
    guessed BOOLEAN,      -- Whether the trace did not say what it waited for.
    critical BOOLEAN,     -- Whether it is on the critical path.
    tid INTEGER,          -- The thread of an event on the host.
    stream BIGINT,        -- The stream of an activity.
    phase_id BIGINT,      -- Its innermost phase.
    launch_id BIGINT,     -- The activity that it is, launches or waits for; for a kernel, a row of `launches`.
    kernel_id BIGINT,     -- That activity's kernel.
    work_id BIGINT,       -- Its row of `roofline`.
    in_graph BOOLEAN,     -- Whether it ran as part of a CUDA graph.
    transfer VARCHAR,     -- As `transfers.kind`, if it is a transfer.
    bytes BIGINT,         -- Likewise its size.
    pageable BOOLEAN,     -- Likewise.
    energy_j DOUBLE,      -- The activity's energy.
    class_id BIGINT,      -- The class that these steps stand for. The first of them only fills the queues, and may be of another.
    inferred_phase_id BIGINT, -- As in `launches`; for the host's work, that of the activity which follows.
    blocks BIGINT,        -- The size of the kernel's grid.
    steady_shape BOOLEAN, -- Whether nine in ten steps of the class launch that kernel with that grid.
    host_cause VARCHAR,   -- For the host's work, a wait for input or a compiler's launch: as `cause` in `host_time`.
    host_operator VARCHAR, -- Likewise the operator.
    host_function VARCHAR, -- Likewise the function.
    host_location VARCHAR, -- Likewise the line.
    host_model_location VARCHAR -- Likewise the line in a package.
);

WITH probed AS (
    SELECT step_id, class_id, least(30, count(*) OVER (PARTITION BY class_id)) AS steps FROM _steps
    WHERE class_id IN (SELECT class_id FROM _step_events)
    QUALIFY row_number() OVER (PARTITION BY class_id ORDER BY hash(start_ns)) <= 30
),
steady_shapes AS (
    SELECT class_id, kernel_id, grid_x, grid_y, grid_z FROM _every_event JOIN probed USING (step_id)
    GROUP BY class_id, kernel_id, grid_x, grid_y, grid_z, steps HAVING count(DISTINCT step_id) >= 0.9 * steps
)
SELECT s.* EXCLUDE (process, activity_id, place), p.cause AS host_cause, p.operator AS host_operator, p.function AS host_function,
    p.location AS host_location, p.model_location AS host_model_location,
    try_cast(grid_x::DOUBLE * grid_y * grid_z AS BIGINT) AS blocks,
    if(kernel_id IS NULL, NULL, hash(class_id, kernel_id, grid_x, grid_y, grid_z) IN (SELECT hash(*COLUMNS(*)) FROM steady_shapes))
        AS steady_shape,
    rank_of(s.process) AS rank, activity_id AS launch_id, stream, kernel_id, work_id,
    coalesce(in_graph, false) AS in_graph, transfer, bytes, pageable, energy_j,
    first_value(e.inferred_phase_id IGNORE NULLS) OVER (
        PARTITION BY class_id ORDER BY position ROWS BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING
    ) AS inferred_phase_id
FROM _step_events s LEFT JOIN _sampled_events e USING (activity_id)
    LEFT JOIN _host_places p ON (p.process, p.place) = (s.process, s.place)
ORDER BY rank, gpu, class_id, position;
