"""The orders that a program gets during trials, and its reports. Each is a file of JSON in a folder that both ends see.

Every rank reads the same orders, and an order lasts for a fixed number of steps. So all ranks change at the same step.
"""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Order:
    """Run some steps with exactly these changes, each the name of its class and its settings as JSON."""

    changes: list[list[str]]
    steps: int
    checks: bool = False  # whether to compare the results at each model's first call
    with_dropout: bool = True  # in that comparison
    surveys: bool = False  # whether to note how the models are called, which slows those steps a little
    proposed: list[str] | None = None  # the fixes that the trace suggests, if the changes are to make their offers


@dataclass
class Report:
    """What one rank has measured for an order. The first three lists have an entry for each step."""

    times_ns: list[float] = field(default_factory=list)
    work: list[int] = field(default_factory=list)  # the elements of the models' first inputs
    calls: list[int] = field(default_factory=list)  # of the models
    start_ns: int = 0  # on the wall clock
    end_ns: int = 0
    backlog_ns: int = 0  # for which the GPU went on after the host had ended the last step
    has_compiled: bool = False
    has_ended: bool = False  # whether the program has, before the last step
    peak_memory_bytes: int | None = None
    gpu: str | None = None
    loader_workers: int = 0
    loader_wait_ns: int = 0
    checks: list[dict[str, Any]] = field(default_factory=list)
    offers: list[tuple[str, dict[str, Any]]] = field(default_factory=list)  # each with the name of its change's class
    failure: str | None = None


def greeting_path(folder: Path, rank: int) -> Path:
    """Return the file by which a rank says that it takes orders. It holds the number of ranks."""
    return folder / f"rank-{rank}"


def order_path(folder: Path, number: int) -> Path:
    """Return the file of an order. They count from 0."""
    return folder / f"order-{number}.json"


def report_path(folder: Path, number: int, rank: int) -> Path:
    """Return the file of a rank's report on an order."""
    return folder / f"report-{number}-{rank}.json"


def send(path: Path, message: Order | Report) -> None:
    """Write a file that appears only when it is whole."""
    draft = path.with_suffix(".part")
    draft.write_text(json.dumps(asdict(message)))
    draft.replace(path)
