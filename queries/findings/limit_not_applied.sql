-- Cases of `kpipe bench` that ran at another power limit than was asked for.
--
-- Is empty without benchmarks.
SELECT DISTINCT requested_limit_w AS requested_w, power_limit_w AS enforced_w
FROM benchmarks WHERE abs(requested_limit_w - power_limit_w) >= 1
