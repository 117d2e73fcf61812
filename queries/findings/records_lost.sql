-- Launches whose kernels are not in the trace.
--
-- Is empty without _lost_launches.
SELECT lost, lost / (lost + recorded) AS share
FROM (SELECT count(*) AS lost FROM _lost_launches), (SELECT sum(launches) AS recorded FROM summary) WHERE share >= 0.001
