-- One row per launch of a communication kernel. Its peers' launches are those of the same kernel that end with it.
--
-- Runs in parts.
-- Is empty without _collective_launches.
CREATE TABLE collectives (
    collective_id BIGINT,   -- Shared by the ranks' launches of one collective; NULL where no peer's was found.
    launch_id BIGINT,       -- Row of `launches`.
    kernel_id BIGINT,       -- Row of `kernels`.
    rank INTEGER,           -- Rank of the process.
    gpu INTEGER,            -- The GPU.
    start_ns BIGINT,        -- Start on the GPU.
    end_ns BIGINT,          -- End on the GPU.
    duration_ns BIGINT,     -- End less start.
    exposed_ns BIGINT,      -- The part in which the rank ran no other kind of kernel.
    wait_ns BIGINT,         -- The part before the last rank came: its duration less the shortest among the ranks.
    exposed_wait_ns BIGINT, -- The part of that in which the rank ran no other kind of kernel.
    came_last BOOLEAN,      -- Whether the others waited for this one.
    wait_energy_j DOUBLE,   -- exposed_wait_ns at this kernel's power in `energy`, whose method and interval apply.
    operation VARCHAR,      -- Such as allreduce. PyTorch's traces record this and the next two since 2024.
    bytes BIGINT,           -- The larger of its input and its output.
    group_size INTEGER,     -- How many ranks take part.
    bus_bytes_per_s DOUBLE, -- Bus bandwidth as nccl-tests defines it. Waiting is left out of the time where wait_ns is known, and lowers it otherwise.
    step_id BIGINT,         -- Row of `steps`.
    phase_id BIGINT         -- Row of `phases`.
);

SELECT collective_id, activity_id AS launch_id, kernel_id, rank_of(process) AS rank, gpu, start_ns, end_ns, duration_ns,
    duration_ns - hidden_ns AS exposed_ns, if(collective_id IS NULL, NULL, wait_ns) AS wait_ns,
    if(collective_id IS NULL, NULL, wait_ns - hidden_wait_ns) AS exposed_wait_ns,
    if(collective_id IS NULL, NULL, came_last) AS came_last,
    if(collective_id IS NULL, NULL, energy_j * least(1, exposed_wait_ns / greatest(share_ns, 1))) AS wait_energy_j,
    collective AS operation, message_bytes AS bytes, group_size, step_id, phase_id,
    1e9 * ratio(message_bytes, duration_ns - wait_ns) * CASE
        WHEN regexp_matches(collective, 'all_?reduce', 'i') THEN 2 * ratio(group_size - 1, group_size)
        WHEN regexp_matches(collective, 'gather|scatter|all_?to_?all', 'i') THEN ratio(group_size - 1, group_size)
        WHEN regexp_matches(collective, 'broadcast|reduce|send|recv', 'i') THEN 1 END AS bus_bytes_per_s
FROM _collective_launches JOIN _events USING (activity_id) LEFT JOIN (
    SELECT activity_id, collective, message_bytes, group_size FROM _activity_sites JOIN _site_rows USING (site_id)
) USING (activity_id)
ORDER BY start_ns, launch_id;
