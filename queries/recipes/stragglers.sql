-- Which rank do the others wait for, and what does that cost?
SELECT rank, host, is_straggler, times_last, caused_wait_ns / 1e6 AS caused_wait_ms, compute_ns / 1e6 AS compute_ms,
    hidden_ns / 1e6 AS hidden_ms, exposed_ns / 1e6 AS exposed_ms, wait_energy_j
FROM ranks ORDER BY caused_wait_ns DESC NULLS LAST, rank;
