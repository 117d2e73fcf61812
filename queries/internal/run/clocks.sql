-- For each GPU: the clock, the limit and the throttling that the power log shows.
--
-- Runs in parts.
-- Is empty without _readings.
WITH all_spans AS (
    SELECT gpu, start_ns, end_ns FROM _spans
    UNION ALL SELECT gpu, start_ns, end_ns FROM _gpu_energy WHERE start_ns IS NOT NULL
),
-- A rest of over 20 ms, with its clock up or down, says nothing about the clock that kernels ran at.
rests AS (SELECT gpu, start_ns - gap_ns AS rest_from_ns, start_ns AS rest_to_ns FROM _events WHERE gap_ns > 2e7),
placed_readings AS (
    SELECT r.*, start_ns, time_ns BETWEEN start_ns AND end_ns AS during,
        during AND coalesce(time_ns > rest_to_ns, true) AS working
    FROM _readings r JOIN all_spans USING (gpu) ASOF LEFT JOIN rests ON r.gpu = rests.gpu AND time_ns >= rest_from_ns
    WHERE signal IN ('sm_clock_mhz', 'power_limit_w', 'clock_events') AND abs(value) < 1e19
)
SELECT gpu,
    median(value) FILTER (signal = 'sm_clock_mhz' AND working) * 1e6 AS clock_hz,
    arg_min(value, (NOT during, abs(time_ns - start_ns))) FILTER (signal = 'power_limit_w') AS power_limit_w,
    avg(is_power_capped(value)::INT) FILTER (signal = 'clock_events' AND during) AS capped_span_share,
    avg(is_power_capped(value)::INT) FILTER (signal = 'clock_events' AND working) AS capped_share,
    avg(is_too_hot(value)::INT) FILTER (signal = 'clock_events' AND working) AS hot_share
FROM placed_readings GROUP BY gpu
