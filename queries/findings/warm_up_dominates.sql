-- A start that is unlike the rest. It ends with the first steady step, or, with no steps, once a twentieth of the
-- launches are done.
--
-- Runs in parts.
WITH ends AS (
    SELECT gpu, steady_from_ns AS steady_ns, 'warm_up_set_aside' AS finding FROM _step_means WHERE leads_gpu
    UNION ALL
    SELECT gpu, quantile_disc(start_ns, 0.05), 'warm_up_dominates' FROM launches WHERE gpu NOT IN (SELECT gpu FROM _step_means)
    GROUP BY gpu HAVING count(*) >= 200
        -- What shares its outermost range with nearly all launches is no set-up.
        AND NOT EXISTS (FROM phases p WHERE p.gpu = launches.gpu AND p.launches >= 0.98 * (SELECT count(*) FROM launches l WHERE l.gpu = p.gpu))
)
SELECT finding, gpu, steady_ns - start_ns AS at_stake_ns, at_stake_ns / (end_ns - start_ns) AS share,
    floor(steady_ns / 1e3) / 1e6 AS steady_s
FROM ends JOIN _spans USING (gpu) WHERE steady_ns - start_ns > 0.3 * (end_ns - start_ns)
