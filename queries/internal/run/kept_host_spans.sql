-- Under a cut: for each process, the stretch of host time that the kept work and ranges cover.
-- A range can reach far beyond --start and --end, so it counts only between those.
--
-- Runs in parts.
SELECT process, min(from_ns) AS from_ns, max(to_ns) AS to_ns FROM (
    SELECT process, call_ns AS from_ns, call_ns AS to_ns FROM _events WHERE is_cut()
    UNION ALL
    SELECT process, greatest(start_ns, cut_start_ns()), least(end_ns, cut_end_ns())
    FROM _ranges JOIN _range_tree USING (range_id)
    WHERE is_cut() AND kept AND end_ns >= cut_start_ns() AND start_ns <= cut_end_ns()
        AND process IN (SELECT process FROM _process_spans JOIN _gpus USING (gpu) WHERE chosen)
) GROUP BY process
