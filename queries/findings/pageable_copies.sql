-- Copies that the driver must stage through a pinned buffer of its own.
SELECT 'pageable_copies' AS code, 'warning' AS severity, gpu, sum(duration_ns) AS at_stake_ns,
    concat(format('{:,} {} pageable host memory and took {}', count(*), if(count(*) = 1, 'copy uses', 'copies use'), time_text(sum(duration_ns))),
        format(', at {:.1f} GB/s', ratio(sum(bytes), sum(duration_ns))), '.') AS message,
    'Pin the memory (cudaMallocHost, or pin_memory=True): such a copy is faster, and can overlap with kernels.' AS remedy
FROM transfers JOIN summary USING (gpu) WHERE pageable GROUP BY gpu, busy_ns HAVING sum(duration_ns) >= 0.01 * busy_ns;
