"""Prints the peak of memory, what would fit, and the largest owners."""

from collections.abc import Sequence

from kpipe.core.database import Connection, Row
from kpipe.reporting import memory_words
from kpipe.reporting.terminal.columns import Column, figure, grid
from kpipe.reporting.terminal.console import Screen
from kpipe.reporting.terminal.sections import Section
from kpipe.store.query import answer

MOST_OWNERS = 5
_COLUMNS = [
    Column("At the peak", "kind", lambda row: ": ".join(filter(None, [row["kind"], row["maker"]])), is_numeric=False),
    Column("Line", "line", lambda row: row["line"] or "", is_numeric=False),
    figure("Tensors", "tensors"),
    figure("Size", "bytes", memory_words.size),
]


def section(connection: Connection, gpus: Sequence[Row]) -> Section:
    """Return those of the process whose peak is highest."""
    use = memory_words.fullest(connection)
    parts = memory_words.headline(use) if use else memory_words.without_owners(connection, gpus)
    owners = answer(connection, "memory_owners", MOST_OWNERS, where=memory_words.own_rows(use)) if use else []
    notes = memory_words.notes(connection, use) if use and owners else []

    def show(screen: Screen, size: int) -> None:
        if parts:
            screen.line()
            screen.parts(parts, "bold")
        if size:
            screen.grid(grid(owners[:size], _COLUMNS))
            screen.prose(" ".join(notes), "dim")

    return Section(show, len(owners))
