-- The steps that count in a class, each with its weight in the mean step of that class.
-- `class_key` is -1 for the main class, which the runs of earlier releases do not number, and else the class's id.
SELECT *, 1 / count(*) OVER (PARTITION BY rank, gpu, class_key) AS weight
FROM (SELECT *, if(steady, -1, class_id) AS class_key FROM steps) WHERE class_key IS NOT NULL
