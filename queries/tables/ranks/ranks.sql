-- One row per rank and GPU that it ran kernels on.
CREATE TABLE ranks (
    rank INTEGER,               -- The launcher's rank, or that in the name of its file, or else the ordinal of the process.
    gpu INTEGER,                -- The GPU.
    host VARCHAR,               -- The machine.
    pid BIGINT,                 -- Process.
    launches BIGINT,            -- Kernel launches.
    compute_ns BIGINT,          -- Sum of the durations of its kernels that do not communicate.
    communication_ns BIGINT,    -- Union of those that do.
    hidden_ns BIGINT,           -- The part of that in which it also computed.
    exposed_ns BIGINT,          -- The rest.
    wait_ns BIGINT,             -- Time in collectives before the last rank came; NULL if no peer's trace is here.
    exposed_wait_ns BIGINT,     -- The part of that in which it computed nothing.
    wait_energy_j DOUBLE,       -- What its GPU drew in that part.
    wait_energy_low_j DOUBLE,   -- Lower end of the 90% interval.
    wait_energy_high_j DOUBLE,  -- Upper end of it.
    wait_energy_method VARCHAR, -- As `energy.method`.
    times_last BIGINT,          -- Collectives to which it came last.
    caused_wait_ns BIGINT,      -- The other ranks' wait_ns in those, summed.
    is_straggler BOOLEAN,       -- Whether it caused twice the waiting of any other rank, and at least 1% of their time.
    clock_method VARCHAR,       -- What placed its trace in time: one_trace, wall_clock, collectives (their ends), or none.
    clock_correction_ns BIGINT, -- How far collectives moved it from where its host's wall clock put it.
    clock_error_ns DOUBLE,      -- 90% of its collectives end within this of the first rank's; NULL where none can tell.
    trace VARCHAR               -- The name of its trace's file.
);

WITH working AS (
    SELECT process, gpu, sum(activities) AS launches, max(end_ns) - min(start_ns) AS span_ns,
        coalesce(sum(duration_ns) FILTER (NOT is_collective), 0) AS compute_ns
    FROM _tallies JOIN _labels USING (kernel_id) GROUP BY ALL
),
waits AS (
    SELECT rank, gpu, sum(wait_ns) AS wait_ns, sum(exposed_wait_ns) AS exposed_wait_ns, sum(wait_energy_j) AS wait_energy_j,
        sum(wait_energy_j * energy_low_j / energy_j) AS wait_energy_low_j,
        sum(wait_energy_j * energy_high_j / energy_j) AS wait_energy_high_j,
        arg_max(method, wait_energy_j) AS wait_energy_method, count(*) FILTER (came_last) AS times_last,
        coalesce(sum(all_wait_ns) FILTER (came_last), 0) AS caused_wait_ns
    FROM (SELECT *, sum(wait_ns) OVER (PARTITION BY collective_id) AS all_wait_ns FROM collectives WHERE collective_id IS NOT NULL)
        LEFT JOIN (FROM energy WHERE energy_j > 0) USING (gpu, kernel_id)
    GROUP BY ALL
)
SELECT * EXCLUDE (communication_ns, hidden_ns), coalesce(communication_ns, 0) AS communication_ns,
    coalesce(hidden_ns, 0) AS hidden_ns, coalesce(communication_ns - hidden_ns, 0) AS exposed_ns,
    caused_wait_ns >= 2 * max(caused_wait_ns) OVER (ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING EXCLUDE CURRENT ROW)
        AND caused_wait_ns >= 0.01 * (sum(span_ns) OVER () - span_ns) AS is_straggler
FROM working JOIN _processes USING (process) JOIN (SELECT input, label AS trace, COLUMNS('^clock_') FROM _inputs) USING (input)
    LEFT JOIN waits USING (rank, gpu) LEFT JOIN _member_overlap ON member = on_gpu(process, gpu)
ORDER BY rank, gpu;
