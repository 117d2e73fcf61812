-- One row for the unchanged program, and one for each of the best sets of changes that `kpipe tune` has found.
--
-- Is empty without _tuned.
CREATE TABLE tuned (
    choice VARCHAR,           -- unchanged, same_numbers or lower_precision. A choice that wins nothing has no row.
    codes VARCHAR,            -- Those of its changes.
    step_ns DOUBLE,           -- As in `trials`, with no pause if it was timed so.
    step_low_ns DOUBLE,       -- Likewise.
    step_high_ns DOUBLE,      -- Likewise.
    speedup DOUBLE,           -- The product of the speed-ups of the trials that have led to it.
    speedup_low DOUBLE,       -- Low end of its 95% interval, which is widened to hold the ratio of the two steps.
    speedup_high DOUBLE,      -- High end.
    time_share DOUBLE,        -- The share of the time that such steps took. The others, such as prefills, were not timed.
    step_energy_j DOUBLE,     -- As in `trials`.
    peak_memory_bytes BIGINT, -- Likewise.
    warm_up_ns DOUBLE,        -- The time that its compiling takes, if it has any.
    payback_steps DOUBLE,     -- The steps after which compiling has made up for that.
    output_error DOUBLE,      -- As in `trials`.
    gradient_error DOUBLE,    -- Likewise.
    output_spread DOUBLE,     -- Likewise.
    changes VARCHAR           -- JSON of what `kpipe run` makes.
);

SELECT choice, codes, step_ns, step_low_ns, step_high_ns, speedup, speedup_low, speedup_high, time_share, step_energy_j, peak_memory_bytes, warm_up_ns,
    ceil(warm_up_ns / nullif(step_ns * (speedup_by_compiling - 1), 0)) AS payback_steps, output_error, gradient_error,
    output_spread, changes
FROM _tuned ORDER BY choice DESC;
