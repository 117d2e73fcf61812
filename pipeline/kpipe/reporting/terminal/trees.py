"""Prints the trees of modules and of phases."""

from collections.abc import Sequence
from dataclasses import replace

from kpipe.core import units
from kpipe.core.database import Connection
from kpipe.reporting import module_tree
from kpipe.reporting.phase_tree import phase_tree, weighty_phases
from kpipe.reporting.terminal.columns import ENERGY, PHASE, Column, figure, show_rows, text
from kpipe.reporting.terminal.console import Screen
from kpipe.reporting.terminal.sections import Section

MOST_MODULES, MOST_PHASES = 10, 10
_MODULES = [
    replace(PHASE, heading="Module"),
    figure("Forward", "forward_ns", units.duration),
    figure("Backward", "backward_ns", units.duration),
    figure("Share", "time_share", units.percent),
    ENERGY,
    text("Method", "method"),
]


def modules(connection: Connection) -> Section:
    """Return the section of the weightiest modules. It has no rows if none are known."""
    folded = module_tree.leading(connection)

    def show(screen: Screen, size: int) -> None:
        show_rows(screen, module_tree.as_rows(folded, size), _MODULES)

    return Section(show, len(module_tree.as_rows(folded, MOST_MODULES)), 3)


def phases(connection: Connection, columns: Sequence[Column], step_name: str | None = None) -> Section:
    """Return the section of the weightiest phases. It has no rows if the only one is the step itself."""
    rows = weighty_phases(connection, MOST_PHASES)
    if len(rows) == 1 and rows[0]["name"] == step_name:
        rows = []

    def show(screen: Screen, size: int) -> None:
        show_rows(screen, phase_tree(rows[:size]), columns, rows[0]["phase_count"] if rows else 0, "phases")

    return Section(show, len(rows), 2)
