"""The part of the summary screen that shows an operator sweep."""

from typing import TYPE_CHECKING

from kpipe import units
from kpipe.database import Connection
from kpipe.store.run import records
from kpipe.views.columns import ENERGY, Column, figure, print_columns, text

if TYPE_CHECKING:
    from rich.console import Console

MOST_ROWS = 40

# Each case counts alike, whatever its size: the means are geometric, over the cases that ran at every limit.
BEST_LIMITS = """
WITH cases AS (
    SELECT operator, shape, dtype, power_limit_w, avg(energy_j) AS energy_j, avg(latency_ns) AS latency_ns
    FROM benchmarks WHERE energy_j > 0 AND power_limit_w IS NOT NULL GROUP BY ALL
),
whole AS (
    FROM (SELECT *, count(DISTINCT power_limit_w) OVER (PARTITION BY operator) AS limits FROM cases)
    QUALIFY count(*) OVER (PARTITION BY operator, shape, dtype) = limits AND limits > 1
),
means AS (
    SELECT operator, power_limit_w, geomean(energy_j) AS joules, geomean(latency_ns) AS ns FROM whole GROUP BY ALL
)
SELECT operator, arg_min(power_limit_w, (joules, -power_limit_w)) AS best_w, max(power_limit_w) AS highest_w,
    min(joules) / arg_max(joules, power_limit_w) - 1 AS energy_change,
    arg_min(ns, (joules, -power_limit_w)) / arg_max(ns, power_limit_w) - 1 AS time_change
FROM means GROUP BY operator ORDER BY operator
"""

_CASES: list[Column] = [
    text("Operator", "operator"),
    text("Shape", "shape"),
    text("Type", "dtype"),
    figure("Limit", "power_limit_w", units.watts),
    (
        "Latency",
        "r",
        "status",
        lambda row: units.duration(row["latency_ns"]) if row["status"] == "ok" else row["status"],
    ),
    figure("Of roof", "efficiency", units.percent),
    text("Bound", "bound"),
    ("Power", "r", "power_w", lambda row: units.watts(row["power_w"]) + (" capped" if row["power_capped"] else "")),
    ENERGY,
]
_LIMITS = [
    text("Operator", "operator"),
    figure("Fewest joules at", "best_w", units.watts),
    figure("Energy", "energy_change", "{:+.1%}".format),
    figure("Time", "time_change", "{:+.1%}".format),
    figure("Against", "highest_w", units.watts),
]


def show(out: "Console", connection: Connection) -> None:
    rows = records(connection, "FROM benchmarks")
    print_columns(out, rows[:MOST_ROWS], [text("Rank", "rank", "r")] * any(row["rank"] for row in rows) + _CASES)
    if len(rows) > MOST_ROWS:
        out.print(f"… and {len(rows) - MOST_ROWS:,} more in `benchmarks`", style="dim")
    print_columns(out, records(connection, BEST_LIMITS), _LIMITS)
