-- One row per GPU and set of launches of one kernel that do the same work. Launches whose work is unknown keep a
-- row for each shape, with NULLs. An annotation that spans unlike launches has one row for them all, with no kernel.
--
-- Runs in parts.
CREATE TABLE roofline (
    work_id BIGINT,                -- What `launches.work_id` refers to.
    gpu INTEGER,                   -- The GPU.
    kernel_id BIGINT,              -- Row of `kernels`.
    name VARCHAR,                  -- The kernel's name, or the range's.
    short_name VARCHAR,            -- As in `kernels`.
    label VARCHAR,                 -- As in `kernels`.
    category VARCHAR,              -- As in `kernels`.
    operator VARCHAR,              -- The PyTorch operator or annotated range that declared the work.
    launches BIGINT,               -- How many launches, or passes through the range.
    duration_ns DOUBLE,            -- Their median duration.
    total_ns BIGINT,               -- Sum of their durations.
    flops DOUBLE,                  -- FLOPs of one launch, over all pipes. An FMA is two; int8 operations count too.
    tensor_flops DOUBLE,           -- The part of them on tensor cores.
    dram_bytes DOUBLE,             -- Bytes of one launch to and from DRAM.
    l2_bytes DOUBLE,               -- Bytes through L2.
    l1_bytes DOUBLE,               -- Bytes through L1, less shared memory.
    intensity DOUBLE,              -- FLOPs a DRAM byte.
    l2_intensity DOUBLE,           -- FLOPs an L2 byte.
    l1_intensity DOUBLE,           -- FLOPs an L1 byte.
    flops_per_s DOUBLE,            -- FLOPs over duration.
    bytes_per_s DOUBLE,            -- DRAM bytes over duration.
    pipe VARCHAR,                  -- The pipe that takes longest: fp64, fp32, fp16, or tensor_ and a type.
    peak_flops_per_s DOUBLE,       -- That pipe's dense peak.
    peak_bytes_per_s DOUBLE,       -- DRAM's peak.
    clock_hz DOUBLE,               -- SM clock that the peaks assume: the GPU's highest.
    sol_math_ns DOUBLE,            -- Time that the pipe needs at its peak.
    sol_mem_ns DOUBLE,             -- Time that DRAM needs at its peak. NULL if the launch was quicker, from a warm cache.
    sol_ns DOUBLE,                 -- The larger of the two: the speed of light.
    efficiency DOUBLE,             -- Speed of light over duration.
    bound VARCHAR,                 -- compute, memory, or latency (under a fifth of both roofs).
    issue_use DOUBLE,              -- Part of the instruction issue slots that it fills.
    note VARCHAR,                  -- What `bound` alone would hide: issue (instructions limit it more than either roof) or cached.
    headroom_ns DOUBLE,            -- Time that all its launches would save at the speed of light.
    observed_clock_hz DOUBLE,      -- SM clock while it ran: the power log's median, or ncu's where the times are ncu's.
    efficiency_at_clock DOUBLE,    -- Efficiency with the compute roof at that clock.
    attainable_flops_per_s DOUBLE, -- The pipe's rate in `kpipe calibrate`.
    attainable_bytes_per_s DOUBLE, -- DRAM's rate in `kpipe calibrate`.
    attainable_efficiency DOUBLE,  -- Efficiency against those.
    work_source VARCHAR,           -- counters, shapes or annotation.
    time_source VARCHAR,           -- nsys, or ncu when there is no trace.
    peak_source VARCHAR            -- As `ceilings.source`.
);

WITH passes AS (
    SELECT work_id, gpu, kernel_id, duration_ns, 'nsys' AS time_source
    FROM _events WHERE kind = 'kernel' AND pass_size = 1
    UNION ALL
    SELECT work_id, gpu, NULL, sum(duration_ns), 'nsys'
    FROM _events WHERE pass_size > 1 GROUP BY work_id, gpu, pass_id
    UNION ALL
    SELECT on_gpu(work_id, gpu), gpu, kernel_id, ncu_ns::BIGINT, 'ncu'
    FROM _resolved_profiles JOIN _profile_work USING (profile_id) WHERE NOT traced() AND gpu IN (SELECT gpu FROM gpus)
),
timed AS (
    SELECT work_id, gpu, kernel_id, time_source, count(*) AS launches, median(duration_ns) AS duration_ns,
        sum(duration_ns) * count(*) // count(duration_ns) AS total_ns
    FROM passes GROUP BY ALL
),
against_roofs AS (
    SELECT *,
        -- ncu empties the caches first, and shapes assume that too. In a real run the data may still be in L2.
        memory_ns > 1.02 * duration_ns AND dram_bytes - peak_bytes_per_s * duration_ns / 1e9 < l2_size AS cached,
        if(cached, NULL, memory_ns) AS sol_mem_ns,
        speed_of_light(math_ns, sol_mem_ns, duration_ns) AS sol_ns,
        if(time_source = 'ncu', ncu_clock_hz, logged_hz) AS observed_clock_hz
    FROM timed LEFT JOIN (SELECT * EXCLUDE (gpu) FROM _work_roofs) USING (work_id)
        LEFT JOIN (SELECT gpu, clock_hz AS logged_hz FROM _clocks) USING (gpu)
)
SELECT work_id, gpu, kernel_id, coalesce(name, operator) AS name, coalesce(short_name, operator) AS short_name,
    coalesce(label, operator) AS label, category, operator, launches, duration_ns, total_ns, flops, tensor_flops,
    dram_bytes, l2_bytes, l1_bytes,
    ratio(flops, dram_bytes) AS intensity, ratio(flops, l2_bytes) AS l2_intensity, ratio(flops, l1_bytes) AS l1_intensity,
    1e9 * ratio(flops, duration_ns) AS flops_per_s, 1e9 * ratio(dram_bytes, duration_ns) AS bytes_per_s,
    pipe, peak_flops_per_s, peak_bytes_per_s, clock_hz, math_ns AS sol_math_ns, sol_mem_ns, sol_ns,
    ratio(sol_ns, duration_ns) AS efficiency,
    bound_of(math_ns, memory_ns, duration_ns) AS bound,
    ratio(issue_ns, duration_ns) AS issue_use,
    CASE WHEN cached THEN 'cached' WHEN issue_ns > 1.2 * sol_ns AND issue_ns > 0.45 * duration_ns THEN 'issue' END AS note,
    if(sol_ns > duration_ns, 0, launches * (duration_ns - sol_ns)) AS headroom_ns,
    observed_clock_hz,
    if(sol_ns + observed_clock_hz + clock_hz IS NULL, NULL,
        ratio(greatest(math_ns * ratio(clock_hz, observed_clock_hz), sol_mem_ns), duration_ns)) AS efficiency_at_clock,
    attainable_flops_per_s, attainable_bytes_per_s,
    if(sol_ns IS NULL, NULL, ratio(attainable_ns, duration_ns)) AS attainable_efficiency,
    source AS work_source, time_source, peak_source
FROM against_roofs LEFT JOIN _kernel_classes USING (kernel_id) ORDER BY headroom_ns DESC NULLS LAST, total_ns DESC, work_id;
