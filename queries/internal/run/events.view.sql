-- The activities that the run's cuts keep. Nearly every public table starts from here.
--
-- Runs in parts.
FROM _every_event WHERE selected
