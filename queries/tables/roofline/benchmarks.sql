-- One row per operator, shape, dtype and power limit that `kpipe bench` ran, for each GPU.
--
-- Is empty without _benchmarks.
CREATE TABLE benchmarks (
    gpu INTEGER,              -- The GPU.
    rank INTEGER,             -- torchrun's rank, or 0.
    operator VARCHAR,         -- Such as gemm.
    shape VARCHAR,            -- Such as m=16 n=4096 k=4096.
    dtype VARCHAR,            -- Element type of the inputs.
    requested_limit_w DOUBLE, -- The limit that --power-limits asked for.
    power_limit_w DOUBLE,     -- The limit in force, read back from the GPU.
    status VARCHAR,           -- ok, out_of_memory or failed.
    error VARCHAR,            -- What the failure said.
    latency_ns DOUBLE,        -- Time of one call, when calls follow one another without pause.
    power_w DOUBLE,           -- The GPU's mean power meanwhile; NULL unless it was measured.
    energy_j DOUBLE,          -- Energy of one call.
    energy_low_j DOUBLE,      -- Lower end of the 90% interval.
    energy_high_j DOUBLE,     -- Upper end of it.
    clock_hz DOUBLE,          -- SM clock meanwhile.
    power_capped BOOLEAN,     -- Whether the power cap held the clock down.
    flops DOUBLE,             -- FLOPs of one call, on paper.
    bytes DOUBLE,             -- The least bytes that one call could move.
    flops_per_s DOUBLE,       -- FLOPs over latency.
    bytes_per_s DOUBLE,       -- Bytes over latency.
    gflop_per_j DOUBLE,       -- 10⁹ FLOPs over energy.
    sol_math_ns DOUBLE,       -- As in `roofline`, for the pipe that multiplies matrices of this dtype.
    sol_mem_ns DOUBLE,        -- As in `roofline`.
    sol_ns DOUBLE,            -- As in `roofline`.
    efficiency DOUBLE,        -- Speed of light over latency.
    bound VARCHAR,            -- As in `roofline`.
    graphed BOOLEAN           -- Whether it was replayed from a CUDA graph, to leave out the time to launch.
);

SELECT b.*, 1e9 * ratio(flops, latency_ns) AS flops_per_s, 1e9 * ratio(bytes, latency_ns) AS bytes_per_s,
    ratio(flops / 1e9, energy_j) AS gflop_per_j,
    if(flops = 0, 0, 1e9 * flops / math.peak) AS sol_math_ns, 1e9 * bytes / memory.peak AS sol_mem_ns,
    speed_of_light(sol_math_ns, sol_mem_ns, latency_ns) AS sol_ns, ratio(sol_ns, latency_ns) AS efficiency,
    bound_of(sol_math_ns, sol_mem_ns, latency_ns) AS bound
FROM _benchmarks b
    LEFT JOIN _ceilings math ON (math.gpu, math.roof) = (b.gpu, if(dtype = 'fp32', dtype, 'tensor_' || dtype))
    LEFT JOIN _ceilings memory ON (memory.gpu, memory.roof) = (b.gpu, 'dram')
WHERE b.gpu IN (SELECT gpu FROM gpus) ORDER BY position;
