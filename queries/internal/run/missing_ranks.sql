-- The ranks of the job that have no trace here, as far as the traces tell the job's size.
WITH told AS (SELECT rank, job_size FROM _processes WHERE has_activities AND job_size IS NOT NULL)
SELECT unnest(range(least(coalesce(max(job_size), 0), 1000000))) AS rank FROM told EXCEPT SELECT rank FROM told
