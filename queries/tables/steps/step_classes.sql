-- One row per kind of step that recurs on a rank and GPU, such as training, evaluation, prefill or decode.
CREATE TABLE step_classes (
    class_id BIGINT,          -- What `steps.class_id` refers to.
    rank INTEGER,             -- Rank of the process.
    gpu INTEGER,              -- The GPU.
    name VARCHAR,             -- train, eval, prefill, decode, mixed, step, other or a range's name. "train + checkpoint" has the steps that a rare range or stall delays.
    is_main BOOLEAN,          -- Whether `summary` and the other figures for one step are about it.
    is_like_main BOOLEAN,     -- Whether it does what the main class does, as training with a checkpoint does, and so has its items.
    steps BIGINT,             -- Its steps, less those that are set aside.
    step_ns DOUBLE,           -- Their mean wall time, as traced.
    step_low_ns DOUBLE,       -- Lower end of that mean's 90% interval.
    step_high_ns DOUBLE,      -- Upper end of it.
    step_busy_ns DOUBLE,      -- The part of the mean in which the GPU worked.
    step_energy_j DOUBLE,     -- Their mean energy.
    plain_step_ns DOUBLE,     -- A step's time with no profiler.
    plain_step_energy_j DOUBLE, -- Its energy with no profiler.
    time_share DOUBLE,        -- Its part of the time of all classes of its rank and GPU.
    micro_batches DOUBLE,     -- The mean of `steps.micro_batches`.
    batch_size DOUBLE,        -- Likewise.
    tokens DOUBLE,            -- Likewise.
    items DOUBLE,             -- Tokens, images or the like in a step: from --items, a server's marks or kpipe.annotate.
    items_per_s DOUBLE,       -- Items over the step's time, with no profiler where that is known.
    energy_per_item_j DOUBLE  -- Likewise, its energy over items.
);

WITH counted AS (
    SELECT c.*, coalesce(if(is_like_main, items_in_a_step(), NULL), tokens, if(is_like_main, s.items, NULL)) AS items
    FROM _class_figures c LEFT JOIN summary s USING (gpu)
)
SELECT *, 1e9 * ratio(items, coalesce(plain_step_ns, step_ns)) AS items_per_s,
    ratio(coalesce(plain_step_energy_j, step_energy_j), items) AS energy_per_item_j
FROM counted ORDER BY class_id;
