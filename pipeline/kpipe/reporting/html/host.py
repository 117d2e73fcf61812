"""The data of the page's flame graph of the host, and of its table of idle time."""

from kpipe.reporting.html.payload import HostPlace, Idle
from kpipe.reporting.html.scope import MAIN_CLASS, Scope, typed
from kpipe.store.query import answer

_MOST_PLACES, _MOST_IDLE_ROWS = 600, 200
# `host_time` gives each class's share in a step of the main class. Here it is that of one step of the class itself.
_PLACES = """
WITH classes AS (
    SELECT class_id, if(is_main, {main}, class_id) AS class_key,
        max(steps) FILTER (is_main) OVER (PARTITION BY gpu) / steps AS factor
    FROM step_classes WHERE rank = {rank}
)
SELECT CASE WHEN is_worker THEN 'the loader''s workers' WHEN exposed_ns IS NULL THEN 'thread ' || tid END AS thread,
    callers, function, location, model_location, operator, cause, step_ns * coalesce(factor, 1) AS ns,
    exposed_ns * coalesce(factor, 1) AS exposed_ns
FROM host_time LEFT JOIN classes USING (class_id) WHERE rank = {rank} AND coalesce(class_key, {main}) = {class_key}
"""
_IDLE_SUMS = "total_ns gaps sync_ns host_ns queued_ns unknown_ns"


def places(scope: Scope) -> list[HostPlace]:
    """Return where the host spends a step. A run with no GPU work has one process, whose rank is 0."""
    rows = scope.rows(_PLACES.format(rank=scope.rank or 0, main=MAIN_CLASS, class_key=scope.class_key))
    keys = "thread callers function location model_location operator cause"
    largest = scope.largest(rows, keys, "ns exposed_ns", _MOST_PLACES, kept="thread cause")
    return typed(
        HostPlace, ({**row, "callers": row["callers"].split(" > ") if row["callers"] else []} for row in largest)
    )


def idle(scope: Scope) -> list[Idle]:
    """Return the idle time by phase. The phases that do not fit share the last row."""
    where = scope.in_class if scope.has_steps else scope.on_gpu
    rows = scope.largest(
        answer(scope.connection, "idle_by_phase", where=where), "path", _IDLE_SUMS, _MOST_IDLE_ROWS, ""
    )
    return typed(Idle, ({**row, "path": row["path"] or "(all other phases)"} for row in rows))
