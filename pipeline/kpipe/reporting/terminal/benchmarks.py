"""Prints the part of the summary screen that shows an operator sweep."""

from kpipe.core import database, units
from kpipe.core.database import Connection
from kpipe.reporting.terminal.columns import ENERGY, Column, figure, table_section, text
from kpipe.reporting.terminal.sections import Section
from kpipe.store.query import answer

MOST_ROWS = 1000

_CASES = [
    text("Operator", "operator"),
    text("Shape", "shape"),
    text("Type", "dtype"),
    figure("Limit", "power_limit_w", units.watts),
    Column(
        "Latency", "status", lambda row: units.duration(row["latency_ns"]) if row["status"] == "ok" else row["status"]
    ),
    figure("Of peak", "efficiency", units.percent),
    text("Bound", "bound"),
    Column("Power", "power_w", lambda row: units.watts(row["power_w"]) + (" capped" if row["power_capped"] else "")),
    ENERGY,
]
_LIMITS = [
    text("Operator", "operator"),
    figure("Fewest joules at", "best_w", units.watts),
    figure("Energy", "energy_change", "{:+.1%}".format),
    figure("Time", "time_change", "{:+.1%}".format),
    figure("Against", "highest_w", units.watts),
]


def sections(connection: Connection) -> list[Section]:
    """Return the cases, and each operator's best power limit. They have no rows unless the run is a sweep."""
    rows = database.rows(connection, "FROM benchmarks")
    columns = [figure("Rank", "rank"), *_CASES] if any(row["rank"] for row in rows) else _CASES
    best = answer(connection, "best_power_limits") if rows else []
    return [table_section(rows, columns, MOST_ROWS, "benchmarks"), table_section(best, _LIMITS, MOST_ROWS)]
