-- The critical path of each simulation, by kernel and phase.
--
-- Runs in parts.
SELECT p.process, p.gpu, p.kind, if(p.kind = 'kernel', kernel_id, NULL) AS kernel_id, p.phase_id, sum(ns) AS ns
FROM _path_parts p LEFT JOIN _sampled_events USING (activity_id) GROUP BY ALL
