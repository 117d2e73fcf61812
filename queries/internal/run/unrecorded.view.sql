-- The moments at which a process did something that its trace does not show.
--
-- Runs in parts.
FROM _lost_launches UNION ALL FROM _pauses
