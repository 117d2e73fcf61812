"""Prints where the host's time goes, if the GPU waits for it."""

from kpipe.core import database, units
from kpipe.core.database import Connection, Row
from kpipe.reporting import step_words
from kpipe.reporting.terminal.columns import Column, figure, table_section
from kpipe.reporting.terminal.sections import Section
from kpipe.store.query import answer

MOST_PLACES = 6
_NOTABLE_IDLE = 0.1  # of a step
_WORTH_A_ROW = 0.01  # of the idle time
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


def section(connection: Connection, gpu: Row) -> Section:
    """Return the places of the process that feeds this GPU. It has no rows if the GPU hardly waits."""
    places = list[Row]()
    if gpu["busy_ns"] and step_words.busy_share(gpu) <= 1 - _NOTABLE_IDLE:
        for owner in database.rows(connection, "SELECT rank FROM launches WHERE gpu = ? LIMIT 1", gpu["gpu"]):
            places = answer(connection, "host_places", where=f"rank = {owner['rank']}")
    least_ns = _WORTH_A_ROW * sum(row["exposed_ns"] or 0 for row in places)
    rows = [
        {**row, "line": row["location"] or row["model_location"]}
        for row in places
        if row["is_worker"] or row["exposed_ns"] >= least_ns
    ]
    what = Column("The host" + " in one step" * bool(gpu["steps"]), "step_ns", _what, is_numeric=False)
    return table_section(rows, [what, *_COLUMNS], MOST_PLACES, "host_time", len(places))
