"""Arranges a run's weightiest phases as the tree that the screen and the page show."""

from collections import defaultdict
from collections.abc import Sequence

from kpipe.core.database import Connection, Row
from kpipe.store.query import answer


def weighty_phases(connection: Connection, most: int, where: str = "is_first_rank") -> list[Row]:
    """Return the weightiest phases, each with the `phase_count` of its rank."""
    return answer(connection, "weighty_phases", most, where)


def phase_tree(rows: Sequence[Row]) -> list[Row]:
    """Return those with parents before children, each with its `level` and `text`."""
    shown = {row["phase_id"] for row in rows}
    children: dict[int | None, list[Row]] = defaultdict(list)
    for row in sorted(rows, key=lambda row: (row["gpu"] or 0, row["start_ns"]), reverse=True):
        children[row["parent_id"] if row["parent_id"] in shown else None].append(row)
    ordered: list[Row] = []
    waiting = [(row, 0) for row in children[None]]
    while waiting:
        row, level = waiting.pop()
        text = row["path"].rpartition("/")[2] if level else row["path"]
        ordered.append({**row, "level": level, "text": text.replace("%2F", "/").replace("%25", "%")})
        waiting += [(child, level + 1) for child in children[row["phase_id"]]]
    return ordered
