"""The changes that kpipe proposes. Each file has a function `propose`, and known_fixes.py lists those."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from kpipe.analysis.prediction.step import Change, Timeline
from kpipe.core.database import Row


@dataclass
class Proposal:
    """A change that applies to a step. The simulation decides whether it is worth making."""

    title: str
    remedy: str
    change: Change
    location: str | None = None
    model_location: str | None = None
    kernel_id: int | None = None
    module_id: int | None = None
    phase_id: int | None = None
    method: str = "replay"


def kernel_rows(timeline: Timeline) -> list[Row]:
    """Return the rows of a timeline's kernels."""
    return [row for row in timeline.rows if row["kind"] == "kernel"]


def time_ns(rows: Iterable[Row]) -> float:
    """Return the sum of the durations of some rows."""
    return float(sum(row["own_ns"] for row in rows))


def weightiest(rows: Iterable[Row], column: str) -> Any:
    """Return the value of a column that has the most time among the rows, or None if they have none."""
    totals = Counter[Any]()
    for row in rows:
        totals[row[column]] += row["own_ns"] if row[column] is not None else 0
    return max(totals, key=totals.__getitem__, default=None)


def place_of(rows: Sequence[Row]) -> dict[str, Any]:
    """Return the fields of a Proposal that say where most of the rows' time is. Its two lines are of one call."""
    found = {name: weightiest(rows, name) for name in ("location", "kernel_id", "module_id", "phase_id")}
    at_line = [row for row in rows if row["location"] == found["location"]]
    deeper = [row for row in at_line if row["model_location"]]
    is_deeper = 2 * time_ns(deeper) > time_ns(at_line)
    return found | {"model_location": weightiest(deeper, "model_location") if is_deeper else None}


def named(pattern: str) -> Callable[[Row], bool]:
    """Return a test of whether a row's kernel has such a name."""
    matches = cache(lambda name: bool(re.search(pattern, name or "")))
    return lambda row: matches(row["name"])


is_pytorchs = named(r"at::native|^triton_\w+_fused")
