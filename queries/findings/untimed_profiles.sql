-- Launches for which ncu gave no duration, where there is no trace to give one.
--
-- Is empty without profiles.
SELECT count(*) FILTER (duration_ns IS NULL) AS untimed, count(*) AS profiled
FROM profiles WHERE NOT traced() HAVING untimed > 0 AND untimed < profiled
