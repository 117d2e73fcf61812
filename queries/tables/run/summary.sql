-- One row per GPU.
CREATE TABLE summary (
    gpu INTEGER,             -- The GPU.
    start_ns BIGINT,         -- Start of its first activity; with no trace, of the power log.
    end_ns BIGINT,           -- End of its last one.
    span_ns BIGINT,          -- End less start.
    busy_ns BIGINT,          -- Union of its kernels, transfers and graphs.
    idle_ns BIGINT,          -- Time in the span when it ran nothing.
    outside_ns BIGINT,       -- Time in the span when it ran only work that --range left out, or that the trace lacks.
    launches BIGINT,         -- Kernel launches.
    kernel_ns BIGINT,        -- Sum of their durations.
    counter_share DOUBLE,    -- Part of the kernel time that has counters.
    energy_j DOUBLE,         -- All that the GPU drew over the span.
    energy_low_j DOUBLE,     -- Lower end of the 90% interval. It leaves out the sensor's own calibration.
    energy_high_j DOUBLE,    -- Upper end of it.
    energy_method VARCHAR,   -- measured, unless a cut left a span too short for the sensor.
    energy_source VARCHAR,   -- The signal that gave the total.
    mean_power_w DOUBLE,     -- Energy over span.
    idle_power_w DOUBLE,     -- Power at rest with the clocks up; NULL if the sensor never saw that.
    power_limit_w DOUBLE,    -- The limit in force.
    capped_ns BIGINT,        -- Time in the span when the power cap held the clock down, to about 100 ms.
    clock_hz DOUBLE,         -- Median SM clock while it worked.
    sensor_lag_ns DOUBLE,    -- Delay of the sensor, as the energy fit took it.
    sensor_decay_ns DOUBLE,  -- Its time constant.
    sensor_source VARCHAR,   -- Where those two came from: run, calibration or default.
    power_model VARCHAR,     -- Where the counter model came from: calibration, default or scaled default.
    steps BIGINT,            -- Steady steps of the main class. Where processes share the GPU, the figures for a step are the busiest one's.
    step_source VARCHAR,     -- As `steps.source`.
    step_name VARCHAR,       -- As `steps.name`.
    step_ns DOUBLE,          -- Their mean wall time, as traced and with all waits.
    step_median_ns DOUBLE,   -- The median.
    step_p95_ns DOUBLE,      -- The 95th percentile.
    step_busy_ns DOUBLE,     -- The part of the mean in which the GPU worked.
    step_launches DOUBLE,    -- Kernel launches in a step.
    step_energy_j DOUBLE,    -- Their mean energy, as traced.
    step_busy_energy_j DOUBLE, -- The part of that which the GPU drew while it worked.
    plain_step_ns DOUBLE,    -- A step's time with no profiler.
    plain_step_energy_j DOUBLE, -- Its energy with no profiler.
    plain_step_method VARCHAR,  -- measured (in a run with no profiler) or corrected (by simulating the trace without the cost of tracing).
    step_flops DOUBLE,       -- FLOPs of a step's matrix products, convolutions and attention, or as declared. NULL unless known for 90% of their time.
    mfu DOUBLE,              -- Model FLOPs utilisation: the time that those need at the data sheet's dense peak, over the plain step.
    step_dram_bytes DOUBLE,  -- A step's DRAM traffic. NULL unless known for 90% of the kernel time.
    bandwidth_share DOUBLE,  -- The time that this needs at DRAM's peak, over the plain step.
    items DOUBLE,            -- Tokens, images or the like in a step, from --items or kpipe.annotate.
    items_per_s DOUBLE,      -- Items over the plain step's time, with step_extra_ns.
    energy_per_item_j DOUBLE, -- The plain step's energy, with step_extra_j, over items.
    peak_memory_bytes BIGINT, -- The most that PyTorch's tensors took at once.
    step_floor_ns DOUBLE,    -- The time that the FLOPs and bytes of a step's kernels need at the GPU's peaks, as far as they are known.
    step_floor_cover DOUBLE, -- The share of the kernel time for which they are known.
    replay_closure DOUBLE,   -- The sum of a step's parts, each as it was measured alone, over the step's measured energy.
    peak_is_final BOOLEAN,   -- Whether peak_memory_bytes covers the program to its end, and not only its first steps.
    step_class VARCHAR,      -- The name of the main class in `step_classes`, which the figures for a step are about.
    step_low_ns DOUBLE,      -- Lower end of the 90% interval of step_ns.
    step_high_ns DOUBLE,     -- Upper end of it.
    step_micro_batches DOUBLE, -- The passes through the model in a training step.
    step_extra_ns DOUBLE,    -- What the classes like the main one, such as steps with a checkpoint, add to the mean step.
    step_extra_j DOUBLE,     -- Likewise for its energy.
    missing_ranks BIGINT,    -- How many ranks of the job are known to have no trace in the run.
    framework VARCHAR,       -- Whose words the advice uses: pytorch (with Triton), jax, cupy, or cuda for any other program.
    peak_reserved_bytes BIGINT -- The most that PyTorch's allocator had taken from the driver.
);

WITH with_items AS (SELECT * REPLACE (if(steps > 0, coalesce(items_in_a_step(), items), NULL) AS items) FROM _gpu_figures)
SELECT *, 1e9 * ratio(items, coalesce(plain_step_ns, step_ns) + step_extra_ns) AS items_per_s,
    (coalesce(plain_step_energy_j, step_energy_j) + step_extra_j) / items AS energy_per_item_j,
    (SELECT count(*) FROM _missing_ranks) AS missing_ranks
FROM with_items, _framework ORDER BY gpu;
