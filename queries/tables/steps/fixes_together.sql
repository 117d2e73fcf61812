-- One row for the first two or three `fixes` made together, if there are that many. Savings do not add up.
--
-- Is empty without _fixes_together.
CREATE TABLE fixes_together (
    fixes INTEGER,        -- How many.
    codes VARCHAR,        -- Their codes.
    saved_ns DOUBLE,      -- The time that they save in one step with no profiler.
    saved_low_ns DOUBLE,  -- Low end of that saving's interval.
    saved_high_ns DOUBLE, -- High end.
    saved_j DOUBLE,       -- The GPU's energy that they save.
    after_ns DOUBLE,      -- The step's time afterwards.
    next_limit VARCHAR,   -- As in `fixes`.
    saved_low_j DOUBLE,   -- Low end of the interval of saved_j.
    saved_high_j DOUBLE   -- High end.
);

FROM _fixes_together;
