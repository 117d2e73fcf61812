-- One row per GPU and amount of work: what that costs with no profiler. The energy is the GPU's own, without the host and cooling.
CREATE TABLE costs (
    gpu INTEGER,        -- The GPU.
    amount VARCHAR,     -- step, item or million_items. The last two need --items or kpipe.annotate(items=…).
    gpu_seconds DOUBLE, -- How long it occupies the GPU.
    energy_j DOUBLE,    -- Its energy.
    energy_wh DOUBLE,   -- The same in watt-hours.
    gpu_cost DOUBLE,    -- Its time at --price-per-gpu-hour, in the currency of that price.
    energy_cost DOUBLE, -- Its energy at --price-per-kwh.
    cost DOUBLE         -- The sum of those that have a price. NULL if either of those is unknown.
);

WITH amounts AS (
    SELECT gpu, unnest([1, 2, 3]) AS position, unnest(['step', 'item', 'million_items']) AS amount,
        unnest([1, 1 / items, 1e6 / items]) AS step_count, coalesce(plain_step_ns, step_ns) + step_extra_ns AS ns,
        if(plain_step_ns IS NULL, step_energy_j, plain_step_energy_j) + step_extra_j AS joules
    FROM summary WHERE steps > 0
)
SELECT gpu, amount, step_count * ns / 1e9 AS gpu_seconds, step_count * joules AS energy_j, energy_j / 3600 AS energy_wh,
    gpu_seconds / 3600 * price_per_gpu_hour() AS gpu_cost, energy_wh / 1000 * price_per_kwh() AS energy_cost,
    if(price_per_kwh() IS NULL, gpu_cost, energy_cost + coalesce(gpu_cost, 0)) AS cost
FROM amounts WHERE step_count IS NOT NULL ORDER BY gpu, position;
