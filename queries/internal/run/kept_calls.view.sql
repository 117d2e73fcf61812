-- The API calls that the run's cuts keep. With no cut the second half folds away, and so costs nothing.
--
-- Runs in parts.
FROM _api_calls WHERE NOT is_cut()
UNION ALL
SELECT c.* FROM _api_calls c JOIN _kept_host_spans k USING (process)
WHERE is_cut() AND c.start_ns BETWEEN k.from_ns AND k.to_ns
