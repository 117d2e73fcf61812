-- One row per kernel, launch configuration and amount of work, for the kernel's author. `capture --kernel` and ncu's
-- `--set full` collect the counters that it needs, and without those only the trace's columns are filled.
--
-- Runs in parts.
CREATE TABLE kernel_details (
    work_id BIGINT,               -- Row of `roofline`.
    gpu INTEGER,                  -- The GPU.
    kernel_id BIGINT,             -- Row of `kernels`.
    grid VARCHAR,                 -- Blocks in x, y and z.
    block VARCHAR,                -- Threads of a block in x, y and z.
    launches BIGINT,              -- How many launches.
    duration_ns DOUBLE,           -- Their mean duration.
    registers_per_thread INTEGER, -- Registers that each thread uses.
    shared_bytes INTEGER,         -- Shared memory of a block.
    local_bytes DOUBLE,           -- Bytes of one launch to and from local memory: spilled registers, and arrays indexed at run time.
    occupancy DOUBLE,             -- Mean share of an SM's warps that were active.
    theoretical_occupancy DOUBLE, -- The most that this configuration allows.
    occupancy_limiter VARCHAR,    -- What sets that: registers, shared memory, block size or barriers. NULL if nothing does.
    stalls VARCHAR,               -- The main reasons for which warps wait, each with its share of their time.
    dram_bytes DOUBLE,            -- Counted bytes of one launch to and from DRAM.
    needed_bytes DOUBLE,          -- The least bytes by its operator's shapes, or else the bytes of global memory that its threads ask for, at most dram_bytes.
    sector_use DOUBLE             -- The share of each 32-byte sector of global memory that an access uses. Coalesced accesses give 1.
);

WITH launched AS (
    SELECT work_id, gpu, kernel_id, grid_x, grid_y, grid_z, block_x, block_y, block_z, registers_per_thread,
        coalesce(shared_bytes, static_shared_bytes + dynamic_shared_bytes) AS shared_bytes, min(profile_id) AS profile_id, count(*) AS launches,
        avg(duration_ns) AS duration_ns
    FROM _events WHERE kind = 'kernel' GROUP BY ALL
    UNION ALL BY NAME
    SELECT on_gpu(work_id, gpu) AS work_id, gpu, kernel_id, grid_x, grid_y, grid_z, block_x, block_y, block_z,
        min(profile_id) AS profile_id, count(*) AS launches, avg(ncu_ns) AS duration_ns
    FROM _resolved_profiles JOIN _profile_work USING (profile_id) WHERE NOT traced() GROUP BY ALL
),
by_shapes AS (
    SELECT work_id, avg(least_bytes) AS least_bytes FROM _site_totals JOIN _site_needs USING (site_id)
    WHERE site_id IN (SELECT site_id FROM _site_totals GROUP BY site_id HAVING count(DISTINCT kernel_id) = 1) GROUP BY work_id
)
SELECT work_id, gpu, kernel_id, nullif(concat_ws(' × ', grid_x, grid_y, grid_z), '') AS grid,
    nullif(concat_ws(' × ', block_x, block_y, block_z), '') AS block,
    launches, duration_ns, coalesce(registers_per_thread, counted_registers) AS registers_per_thread,
    coalesce(shared_bytes, counted_shared_bytes) AS shared_bytes, local_bytes, occupancy, theoretical_occupancy,
    occupancy_limiter, stalls, counted_bytes AS dram_bytes, sector_use,
    coalesce(least_bytes, if(counted_bytes < asked_bytes, counted_bytes, asked_bytes)) AS needed_bytes
FROM launched LEFT JOIN _profile_details USING (profile_id) LEFT JOIN by_shapes USING (work_id)
    LEFT JOIN (SELECT work_id, dram_bytes AS counted_bytes FROM roofline WHERE work_source = 'counters') USING (work_id)
ORDER BY launches * duration_ns DESC, work_id, grid, block;
