-- One row per change, in the order in which to make them. Each is predicted on top of those before it, for one step with no profiler.
--
-- Is empty without _plan.
CREATE TABLE plan (
    position INTEGER,     -- Its place in that order, from 1.
    code VARCHAR,         -- As in `fixes`.
    title VARCHAR,        -- Likewise.
    remedy VARCHAR,       -- Likewise.
    location VARCHAR,     -- Likewise.
    model_location VARCHAR, -- Likewise.
    kernel_id BIGINT,     -- Likewise.
    module_id BIGINT,     -- Likewise.
    phase_id BIGINT,      -- Likewise.
    after_ns DOUBLE,      -- The step's time after this change and all before it.
    after_low_ns DOUBLE,  -- Low end of its interval.
    after_high_ns DOUBLE, -- High end.
    after_j DOUBLE,       -- The step's energy then.
    after_low_j DOUBLE,   -- Low end of its interval.
    after_high_j DOUBLE,  -- High end.
    saved_ns DOUBLE,      -- The time that this change and all before it save.
    next_limit VARCHAR,   -- As in `fixes`.
    main_after_ns DOUBLE  -- Likewise.
);

FROM _plan ORDER BY position;
