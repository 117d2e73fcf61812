-- One row per change that `kpipe tune` really made, in the order of the search. Errors are relative, by the norm.
--
-- Is empty without _trials.
CREATE TABLE trials (
    position INTEGER,         -- Its place in that order, from 1.
    code VARCHAR,             -- As in `fixes`.
    title VARCHAR,            -- The change in a few words, or both if two were tried as one.
    on_top_of VARCHAR,        -- The codes of the other changes that were made with it.
    base_position INTEGER,    -- The kept trial that it was compared with, or NULL for the unchanged program.
    status VARCHAR,           -- kept, no_gain, differs (it changed results that it should keep), failed or timed_out.
    lowers_precision BOOLEAN, -- Whether it, or a change under it, does.
    predicted_ns DOUBLE,      -- What the trace predicts for such a step with all these changes, if it proposes this one.
    before_ns DOUBLE,         -- The measured step without it, in the same trial.
    step_ns DOUBLE,           -- Its own measured step, for the program's mean batch.
    step_low_ns DOUBLE,       -- Low end of its 95% interval, which is widened to hold before_ns divided by speedup.
    step_high_ns DOUBLE,      -- High end.
    steps INTEGER,            -- How many steps that rests on.
    speedup DOUBLE,           -- How much faster it was than the steps beside it.
    speedup_low DOUBLE,       -- Low end of the interval that decided it: 99% if the gain was predicted, and else 99.9%.
    speedup_high DOUBLE,      -- High end.
    step_energy_j DOUBLE,     -- The measured energy of a step, on all its GPUs.
    peak_memory_bytes BIGINT, -- The most that tensors took in those steps, if those included about the largest batch. CUDA graphs count with their whole pool.
    warm_up_ns DOUBLE,        -- The time that it costs once, as for compiling with an empty cache.
    payback_steps DOUBLE,     -- The steps after which its gain has made up for that.
    output_error DOUBLE,      -- How far the models' outputs are from the unchanged program's.
    loss_error DOUBLE,        -- Likewise the loss, if a model returns it.
    gradient_error DOUBLE,    -- Likewise the gradients.
    update_error DOUBLE,      -- Likewise the optimiser's update, for the same gradients.
    output_spread DOUBLE,     -- How far the outputs move with no change: in a repeat, or with the weights rounded otherwise.
    gradient_spread DOUBLE,   -- Likewise the gradients.
    snippet VARCHAR,          -- Its code. `tuned_lines` says how to place that of the changes which were kept.
    location VARCHAR,         -- The line at which that goes.
    note VARCHAR,             -- What differed or failed.
    seconds DOUBLE            -- How long the trial took.
);

SELECT position, code, title, on_top_of, base_position, status, lowers_precision, predicted_ns, before_ns, step_ns, step_low_ns,
    step_high_ns, steps, speedup, speedup_low, speedup_high, step_energy_j, peak_memory_bytes, warm_up_ns,
    if(status = 'kept', ceil(warm_up_ns / (step_ns * (speedup - 1))), NULL) AS payback_steps, output_error, loss_error,
    gradient_error, update_error, output_spread, gradient_spread, snippet, location, note, seconds
FROM _trials ORDER BY position;
