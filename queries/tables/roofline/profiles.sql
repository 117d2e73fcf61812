-- One row per launch that ncu measured.
--
-- Is empty without _profiles.
CREATE TABLE profiles (
    profile_id BIGINT,  -- In the order that ncu measured them.
    kernel_id BIGINT,   -- Row of `kernels`.
    gpu INTEGER,        -- A GPU of the model that it ran on.
    grid_x INTEGER,     -- Blocks in x.
    grid_y INTEGER,     -- Blocks in y.
    grid_z INTEGER,     -- Blocks in z.
    block_x INTEGER,    -- Threads of a block in x.
    block_y INTEGER,    -- Threads of a block in y.
    block_z INTEGER,    -- Threads of a block in z.
    duration_ns DOUBLE, -- As ncu timed it: alone, and with cold caches.
    launches BIGINT     -- How many of the trace's launches it stands for.
);

SELECT profile_id, kernel_id, gpu, grid_x, grid_y, grid_z, block_x, block_y, block_z, ncu_ns AS duration_ns,
    coalesce(launches, 0) AS launches
FROM _resolved_profiles JOIN _profile_work USING (profile_id)
    LEFT JOIN (SELECT profile_id, sum(launches) AS launches FROM _profile_uses GROUP BY ALL) USING (profile_id)
ORDER BY profile_id;
