-- Launches that leave most SMs without a block. The first 5 µs of any launch are overhead that no grid removes.
-- A library's kernel is left out, since the user does not choose its grid.
--
-- Runs in parts.
WITH narrow AS (
    SELECT gpu, kernel_id, sm_count, grid_x::DOUBLE * grid_y * grid_z AS blocks,
        sum(share_ns - 5000) * (1 - blocks / sm_count) AS lost_ns
    FROM _typical_events JOIN gpus USING (gpu) WHERE blocks < sm_count / 2 AND share_ns > 5000 AND NOT overlapped
    GROUP BY gpu, kernel_id, sm_count, blocks
)
SELECT gpu, sum(lost_ns) AS at_stake_ns, arg_max(label, lost_ns) AS kernel, arg_max(blocks, lost_ns) AS blocks, sm_count,
    steps AS steady_steps, nullif(count(DISTINCT label) - 1, 0) AS others
FROM narrow JOIN _labels USING (kernel_id) JOIN (SELECT gpu, steps, whole_ns FROM _typical_spans) USING (gpu)
WHERE NOT is_collective AND library IS NULL GROUP BY gpu, sm_count, steps, whole_ns HAVING sum(lost_ns) >= 0.02 * whole_ns
