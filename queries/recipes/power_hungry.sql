-- Which kernels draw the most power, and how sure is that?
SELECT gpu, label, power_w, power_w * energy_low_j / energy_j AS low_w, power_w * energy_high_j / energy_j AS high_w,
    energy_share, gflop_per_j, method
FROM energy WHERE kind = 'kernel' AND energy_share >= 0.01 ORDER BY power_w DESC LIMIT 10;
