-- Kernels that spend their time on instructions, not on the roof that `bound` names.
SELECT 'issue_bound' AS code, 'info' AS severity, gpu, sum(headroom_ns) AS at_stake_ns,
    format('{} fills {} of the issue slots but only {} of its roof{}: instructions limit it.',
        arg_max(label, headroom_ns), percent(arg_max(issue_use, headroom_ns)), percent(arg_max(efficiency, headroom_ns)),
        if(count(DISTINCT label) > 1, format(', and {} more kernels are alike', count(DISTINCT label) - 1), '')) AS message,
    'Vectorise loads, simplify index arithmetic, or fuse it. See roofline.note.' AS remedy
FROM roofline WHERE note = 'issue' GROUP BY gpu
HAVING sum(headroom_ns) > 0.01 * (SELECT sum(total_ns) FROM roofline);
