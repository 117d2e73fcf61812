-- Kernels that spend their time on instructions, and not on the roof that `bound` names.
-- A library's kernels cannot be rewritten, so they are left out.
--
-- Is empty without _counters.
SELECT gpu, sum(headroom_ns) AS at_stake_ns, arg_max(label, headroom_ns) AS kernel,
    arg_max(issue_use, headroom_ns) AS issue_use, arg_max(efficiency, headroom_ns) AS efficiency,
    nullif(count(DISTINCT label) - 1, 0) AS others
FROM roofline ANTI JOIN (FROM kernels WHERE is_library) USING (kernel_id) WHERE note = 'issue' GROUP BY gpu
HAVING sum(headroom_ns) > 0.01 * (SELECT sum(total_ns) FROM roofline)
