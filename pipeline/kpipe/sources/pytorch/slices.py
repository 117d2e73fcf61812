"""Cuts each thread's time into slices, in each of which it stays in one operator and at one place."""

from kpipe.core.database import Connection
from kpipe.facts.schema import Cause

_MOST_EDGES = 200_000
# An edge's position is negative, which keeps it apart from the calls'.
_EDGES = "CREATE TABLE edges AS SELECT -row_number() OVER (ORDER BY pid, tid, time_ns) AS position, * FROM ({})"
_EXACT = "SELECT DISTINCT pid, tid, unnest([start_ns, end_ns]) AS time_ns FROM spans"
_SAMPLED = f"""
WITH threads AS (
    SELECT pid, tid, min(start_ns) AS first_ns, max(end_ns) AS last_ns FROM spans WHERE start_ns > 0 GROUP BY ALL
)
SELECT pid, tid, unnest(range(first_ns, last_ns, step_ns)) AS time_ns
FROM threads, (SELECT (1 + sum(last_ns - first_ns) // {_MOST_EDGES})::BIGINT AS step_ns FROM threads)
"""
QUERY = rf"""
WITH causes AS (
    SELECT pid, tid, start_ns, end_ns, CASE
        WHEN name LIKE 'enumerate(DataLoader)#_MultiProcessing%' THEN '{Cause.WAITING_FOR_LOADER}'
        WHEN name LIKE 'enumerate(DataLoader)#%' THEN '{Cause.LOADING}'
        WHEN name LIKE 'Optimizer.step#%' THEN '{Cause.OPTIMIZER}'
        WHEN name LIKE '%compile%(dynamo_timed)' THEN '{Cause.COMPILING}' END AS cause
    FROM spans WHERE cause IS NOT NULL
    QUALIFY end_ns > coalesce(max(end_ns) OVER (
        PARTITION BY pid, tid ORDER BY start_ns, end_ns DESC ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
    ), start_ns)
)
SELECT process, e.tid, time_ns - origin_ns() AS start_ns,
    lead(time_ns) OVER (PARTITION BY e.pid, e.tid ORDER BY time_ns) - origin_ns() AS end_ns, o.name AS operator,
    nullif(regexp_extract(location, '^(.*)\(\) at ', 1), '') AS function, location, model_location,
    if(time_ns < c.end_ns, c.cause, if(backward, '{Cause.BACKWARD}', NULL)) AS cause
FROM edges e JOIN processes USING (pid) JOIN call_sites s USING (position) LEFT JOIN spans o ON o.position = s.operator
    ASOF LEFT JOIN causes c ON c.pid = e.pid AND c.tid = e.tid AND c.start_ns <= e.time_ns
QUALIFY lead(time_ns) OVER (PARTITION BY e.pid, e.tid ORDER BY time_ns) IS NOT NULL
"""


def find_edges(connection: Connection, all_are_needed: bool) -> None:
    """Make the table `edges`: the moments at which a span begins or ends, or of a long trace an even sample."""
    ((spans,),) = connection.sql("SELECT count(*) FROM spans").fetchall()
    connection.execute(_EDGES.format(_EXACT if all_are_needed or 2 * spans <= _MOST_EDGES else _SAMPLED))
