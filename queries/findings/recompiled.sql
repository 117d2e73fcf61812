-- The function that was compiled again for the most reasons, with the last of those.
--
-- Is empty without _recompiles.
SELECT function, location, last(reason) AS reason, nullif((SELECT count(*) - 1 FROM recompiles), 0) AS others
FROM recompiles GROUP BY function, location ORDER BY count(*) DESC, location LIMIT 1
