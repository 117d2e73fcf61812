"""The figures that the summary screen and the page both lead with."""

from typing import Any

from kpipe.database import Connection
from kpipe.store.run import records

# A kernel can have several rows in the roofline. Its bound is that of the row with the most time.
KERNELS = """
WITH roofs AS (
    SELECT kernel_id, if(kernel_id IS NULL, label, NULL) AS range_name, sum(headroom_ns) AS headroom_ns,
        sum(sol_ns * launches) / nullif(sum(duration_ns * launches) FILTER (sol_ns IS NOT NULL), 0) AS efficiency,
        arg_max(bound || coalesce(' (' || note || ')', ''), total_ns) AS bound, arg_max(pipe, total_ns) AS pipe,
        sum(launches) AS passes, sum(total_ns) AS passes_ns
    FROM roofline GROUP BY ALL
),
joules AS (
    SELECT kernel_id, sum(energy_j) AS energy_j, sum(energy_low_j) AS energy_low_j, sum(energy_high_j) AS energy_high_j,
        arg_max(method, energy_j) AS method
    FROM energy WHERE kind = 'kernel' GROUP BY ALL
)
SELECT coalesce(label, range_name || ' (range)') AS label, name, category, coalesce(launches, passes) AS launches,
    coalesce(total_ns, passes_ns) AS total_ns, time_share, headroom_ns, efficiency, bound, pipe, energy_j,
    energy_low_j, energy_high_j, method
FROM kernels FULL JOIN roofs USING (kernel_id) LEFT JOIN joules USING (kernel_id)
WHERE coalesce(label, range_name) IS NOT NULL
ORDER BY headroom_ns DESC NULLS LAST, total_ns DESC, label
"""


def cards(connection: Connection) -> list[dict[str, Any]]:
    return records(connection, "FROM gpus JOIN summary USING (gpu) ORDER BY gpu")


def phase_tree(connection: Connection, most: int) -> tuple[list[dict[str, Any]], int]:
    """The weightiest phases of the first rank that has any, parents before children, and how many it has in all."""
    rows = records(
        connection,
        "SELECT *, count(*) OVER () AS phases FROM phases"
        " WHERE rank = (SELECT arg_min(rank, (busy_ns = 0, rank)) FROM phases)"
        " ORDER BY busy_ns + replayed_ns DESC, depth, host_ns DESC LIMIT ?",
        most,
    )
    known = {row["phase_id"] for row in rows}
    children: dict[int | None, list[dict[str, Any]]] = {}
    for row in sorted(rows, key=lambda row: (row["gpu"] or 0, row["start_ns"]), reverse=True):
        children.setdefault(row["parent_id"] if row["parent_id"] in known else None, []).append(row)
    ordered, waiting = [], [(row, 0) for row in children.get(None, [])]
    while waiting:
        row, level = waiting.pop()
        text = row["path"] if not level else row["path"].rpartition("/")[2]
        ordered.append(row | {"level": level, "text": text.replace("%2F", "/").replace("%25", "%")})
        waiting += [(child, level + 1) for child in children.get(row["phase_id"], [])]
    return ordered, rows[0]["phases"] if rows else 0
