-- Launches that leave most SMs without a block. The first 5 µs of any launch are overhead that no grid removes.
WITH narrow AS (
    SELECT gpu, kernel_id, sm_count, grid_x::DOUBLE * grid_y * grid_z AS blocks,
        sum(share_ns - 5000) * (1 - blocks / sm_count) AS lost_ns
    FROM _events JOIN gpus USING (gpu) WHERE blocks < sm_count / 2 AND share_ns > 5000 AND NOT overlapped
    GROUP BY gpu, kernel_id, sm_count, blocks
)
SELECT 'small_grid' AS code, 'warning' AS severity, gpu, sum(lost_ns) AS at_stake_ns,
    format('{} launches {:.0f} {} on a card of {} SMs{}. Filling the card would save up to {}.',
        arg_max(label, lost_ns), arg_max(blocks, lost_ns), if(arg_max(blocks, lost_ns) = 1, 'block', 'blocks'), sm_count,
        if(count(DISTINCT label) > 1, format(', and {} more kernels are as narrow', count(DISTINCT label) - 1), ''),
        time_text(sum(lost_ns))) AS message,
    'Split the work into more blocks, batch it, or run such kernels side by side in streams.' AS remedy
FROM narrow JOIN kernels USING (kernel_id) JOIN (SELECT gpu, busy_ns FROM summary) USING (gpu)
WHERE category <> 'communication' GROUP BY gpu, sm_count, busy_ns HAVING sum(lost_ns) >= 0.02 * busy_ns;
