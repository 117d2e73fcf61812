-- One row per distinct kernel. Times are the trace's; with no trace, an nsys summary's or else ncu's.
CREATE TABLE kernels (
    kernel_id BIGINT,     -- Hash of the mangled name where that is known, else of the name; the same in every run.
    name VARCHAR,         -- Demangled, with template arguments.
    short_name VARCHAR,   -- The bare function name.
    label VARCHAR,        -- Short, and distinct within the run.
    mangled_name VARCHAR, -- As the linker knows it.
    category VARCHAR,     -- Such as gemm, attention or copy, going by its operator or else its name.
    launches BIGINT,      -- How many times it ran.
    total_ns BIGINT,      -- Sum of their durations.
    mean_ns DOUBLE,       -- Mean duration.
    median_ns DOUBLE,     -- Median duration.
    min_ns BIGINT,        -- Shortest duration.
    max_ns BIGINT,        -- Longest duration.
    stddev_ns DOUBLE,     -- Sample standard deviation; 0 for one launch, as nsys has it.
    time_share DOUBLE,    -- Its part of all kernel time.
    time_source VARCHAR,  -- nsys (any trace), nsys_summary or ncu.
    step_launches DOUBLE, -- Its launches in one steady step, averaged over the ranks that have steps.
    step_ns DOUBLE,       -- The sum of their durations.
    step_busy_ns DOUBLE,  -- The same, with each moment divided among the activities that overlap in it.
    step_energy_j DOUBLE, -- Their energy.
    main_operator VARCHAR, -- The operator that accounts for over half of its time, if one does.
    main_module VARCHAR,  -- Likewise, the class of the innermost module.
    is_library BOOLEAN,   -- Whether it comes with a library, so that you can hardly rewrite it.
    library VARCHAR,      -- Which one, going by its name: such as pytorch, inductor, cublas, cudnn, xla or rocblas.
    precision VARCHAR,    -- The type of its elements, if its name says: such as fp32, tf32 or bf16.
    layout VARCHAR        -- For images, if its name says: nchw, nhwc, or conversion between the two.
);

WITH durations AS (
    SELECT kernel_id, duration_ns, launches AS times, 'nsys' AS time_source FROM _kernel_durations
    UNION ALL
    SELECT kernel_id, duration_ns::BIGINT, 1, 'ncu' FROM profiles
    WHERE NOT traced() AND NOT EXISTS (FROM _kernel_sums)
),
-- `reached` counts the launches that took this long or less.
in_order AS (
    SELECT *, sum(times) FILTER (duration_ns IS NOT NULL) OVER whole AS timed_launches,
        sum(times * duration_ns) OVER whole / timed_launches AS mean,
        sum(times) OVER (PARTITION BY kernel_id ORDER BY duration_ns) AS reached
    FROM durations WINDOW whole AS (PARTITION BY kernel_id)
),
-- Each part of a large job has a row for each kernel.
classes AS (SELECT DISTINCT ON (kernel_id) * FROM _kernel_classes ORDER BY category_ns DESC, category),
in_a_step AS (
    SELECT kernel_id, sum(activities / divisor) AS step_launches, sum(duration_ns / divisor) AS step_ns,
        sum(share_ns / divisor) AS step_busy_ns, sum(energy_j / divisor) AS step_energy_j
    FROM _tallies JOIN (SELECT process, gpu, steps * count(*) OVER () AS divisor FROM _step_means) USING (process, gpu)
    WHERE steady GROUP BY kernel_id
),
timed AS (
    -- A launch that ncu could not time is taken to be as long as the others.
    SELECT kernel_id, time_source, sum(times) AS launches,
        sum(times * duration_ns) * sum(times) // timed_launches AS total_ns,
        (min(duration_ns) FILTER (2 * reached >= timed_launches) + min(duration_ns) FILTER (2 * reached > timed_launches)) / 2 AS median_ns,
        min(duration_ns) AS min_ns, max(duration_ns) AS max_ns,
        sqrt(sum(times * (duration_ns - mean) ^ 2) / greatest(1, timed_launches - 1)) AS stddev_ns
    FROM in_order GROUP BY kernel_id, time_source, timed_launches
    UNION ALL
    -- The medians and deviations of several summary rows cannot be combined.
    SELECT kernel_id, 'nsys_summary', sum(launches), sum(total_ns), if(count(*) = 1, min(median_ns), NULL),
        min(min_ns), max(max_ns), if(count(*) = 1, min(stddev_ns), NULL)
    FROM _kernel_sums WHERE NOT traced() GROUP BY kernel_id
)
SELECT *, ratio(total_ns, launches) AS mean_ns, ratio(total_ns, sum(total_ns) OVER ()) AS time_share,
    library IS NOT NULL AS is_library
FROM timed JOIN classes USING (kernel_id) LEFT JOIN in_a_step USING (kernel_id)
    LEFT JOIN _kernel_origins USING (kernel_id)
ORDER BY total_ns DESC, kernel_id;
