-- Likewise the idle gaps.
--
-- Runs in parts.
SELECT i.* FROM idle i LEFT JOIN _steps s USING (step_id)
WHERE s.kind = 'steady' AND i.start_ns >= s.start_ns OR i.gpu NOT IN (SELECT gpu FROM _step_means)
