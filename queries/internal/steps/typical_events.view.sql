-- The activities that findings speak of: those of the steady steps, or all of a GPU that has no steps.
--
-- Runs in parts.
FROM _events WHERE steady OR gpu NOT IN (SELECT gpu FROM _step_means)
