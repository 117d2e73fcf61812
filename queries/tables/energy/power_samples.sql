-- One row per reading of a GPU's sensors.
--
-- Runs in parts.
-- Is empty without _readings.
CREATE TABLE power_samples (
    gpu INTEGER,    -- The GPU.
    time_ns BIGINT, -- On the run's clock; negative before the trace began.
    signal VARCHAR, -- Such as sampled_power_w, energy_j (cumulative) or sm_clock_mhz.
    value DOUBLE,   -- In the unit that the signal names.
    input INTEGER   -- Which of the run's inputs it came from, counting from 0.
);

SELECT gpu, time_ns, signal, value, input FROM _readings
WHERE gpu IN (SELECT gpu FROM gpus) AND time_ns >= cut_start_ns() AND time_ns < cut_end_ns()
ORDER BY gpu, time_ns, signal;
