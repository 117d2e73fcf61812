"""Prints where the host's time goes, if the GPU waits for it."""

from kpipe.core import database, units
from kpipe.core.database import Connection, Row
from kpipe.reporting.terminal.columns import Column, figure, show_rows
from kpipe.reporting.terminal.console import Screen
from kpipe.store.query import answer

MOST_PLACES = 6
_NOTABLE_IDLE = 0.1  # of a step
_WORDS = {
    "waiting": "waiting for another process",
    "waiting_for_gpu": "waiting for the GPU",
    "profiler": "the profiler",
}


def _what(row: Row) -> str:
    cause = row["cause"]
    named = _WORDS.get(cause or "", (cause or "").replace("_", " "))
    function = f"{row['function']}()" if row["function"] and row["function"] != "<module>" else None
    function = row["model_location"] if row["location"] and row["model_location"] else function
    parts = (
        "a worker" if row["is_worker"] else named,
        row["operator"] or (None if cause and not row["is_worker"] else function),
    )
    return ": ".join(filter(None, parts)) or ("Python" if row["location"] else "unknown")


_COLUMNS = [
    Column("Line", "line", lambda row: row["line"] or "", is_numeric=False),
    figure("Time", "step_ns", units.duration),
    figure("GPU idle", "exposed_ns", units.duration),
]


def show(screen: Screen, connection: Connection, gpu: Row) -> None:
    """Print the places of the process that feeds this GPU, for a step or else for the whole run."""
    whole_ns, busy_ns = gpu["span_ns"], gpu["busy_ns"]
    if gpu["steps"]:
        whole_ns, busy_ns = gpu["plain_step_ns"] or gpu["step_ns"], gpu["step_busy_ns"]
    if not busy_ns or busy_ns > (1 - _NOTABLE_IDLE) * whole_ns:
        return
    what = Column("The host" + " in one step" * bool(gpu["steps"]), "step_ns", _what, is_numeric=False)
    for owner in database.rows(connection, "SELECT rank FROM launches WHERE gpu = ? LIMIT 1", gpu["gpu"]):
        rows = answer(connection, "host_places", where=f"rank = {owner['rank']}")
        listed = [{**row, "line": row["location"] or row["model_location"]} for row in rows[:MOST_PLACES]]
        show_rows(screen, listed, [what, *_COLUMNS], len(rows), "host_time")
