-- One row per thread, operator and place, with the host's own time there in one steady step and its share of the other classes.
--
-- Where there are no steps, the times are the whole run's.
--
-- Runs in parts.
-- Is empty without _host_time.
CREATE TABLE host_time (
    rank INTEGER,           -- Rank of the process.
    tid INTEGER,            -- The thread. It is NULL for a loader's workers, which are added up.
    operator VARCHAR,       -- The innermost operator.
    function VARCHAR,       -- The Python function at `location`, or else at `model_location`.
    location VARCHAR,       -- The line in the user's own code.
    model_location VARCHAR, -- As in `launches`.
    callers VARCHAR,        -- The user's lines that led to `location`, outermost first.
    cause VARCHAR,          -- compiling, garbage_collection, allocating, logging, saving, loading (making a batch), optimizer, backward, waiting_for_loader, waiting_for_gpu, waiting (for another process or thread) or profiler; NULL for other work.
    step_ns DOUBLE,         -- The time spent there itself, and not in what it calls.
    exposed_ns DOUBLE,      -- The part of that for which the GPU idled. It is NULL for threads that do not feed the GPU.
    method VARCHAR,         -- sampled from stacks; operators in a PyTorch trace, with that profiler's cost; or next_launch, for the time before a launch.
    is_worker BOOLEAN,      -- Whether this is in a loader's workers.
    class_id BIGINT         -- The class of the steps in which it was spent.
);

SELECT rank, tid, operator, function, location, model_location, callers, cause, step_ns, exposed_ns, method, is_worker, class_id
FROM _host_time ORDER BY exposed_ns DESC NULLS LAST, step_ns DESC, rank, tid, operator, location, model_location, callers, cause;
