-- One row per process whose stacks were sampled, and that uses a DataLoader. Times are as in `host_time`.
--
-- Is empty without _sample_figures.
CREATE TABLE loaders (
    rank INTEGER,      -- Rank of the process.
    workers INTEGER,   -- The loader's worker processes, or 0 if the process loads by itself.
    wait_ns DOUBLE,    -- The time for which the process waits in the loader's __next__.
    work_ns DOUBLE,    -- The time that making the batches takes, added over the workers.
    cpu_ns DOUBLE,     -- The CPU time of that. With no workers, all of it is taken to be.
    cores DOUBLE,      -- The cores that the process may use, by its affinity and its container's limit.
    free_cores DOUBLE, -- Those that were idle. It is NULL where the system does not say.
    location VARCHAR   -- The line at which most of the work is done.
);

WITH times AS (
    SELECT rank, sum(step_ns) FILTER (cause = 'waiting_for_loader' OR NOT is_worker) AS wait_ns,
        sum(step_ns) FILTER (cause = 'loading' AND is_worker = (workers IS NOT NULL)) AS work_ns,
        arg_max(coalesce(location, model_location), step_ns) FILTER (cause = 'loading' AND is_worker = (workers IS NOT NULL))
            AS location
    FROM host_time JOIN _sample_figures USING (rank) WHERE cause IN ('loading', 'waiting_for_loader') GROUP BY rank
)
SELECT rank, coalesce(workers, 0) AS workers, coalesce(wait_ns, 0) AS wait_ns, work_ns, work_ns * coalesce(worker_cpu_share, 1) AS cpu_ns,
    cores, if(idle_cores IS NULL, NULL, least(idle_cores, cores)) AS free_cores, location
FROM times JOIN _sample_figures USING (rank) ORDER BY rank;
