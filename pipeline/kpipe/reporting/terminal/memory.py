"""Prints the peak of memory, what would fit, and the largest owners."""

from kpipe.core.database import Connection
from kpipe.reporting import memory_words
from kpipe.reporting.terminal.columns import Column, figure, grid
from kpipe.reporting.terminal.console import Screen
from kpipe.store.query import answer

MOST_OWNERS = 5
_COLUMNS = [
    Column("At the peak", "kind", lambda row: ": ".join(filter(None, [row["kind"], row["maker"]])), is_numeric=False),
    Column("Line", "line", lambda row: row["line"] or "", is_numeric=False),
    figure("Tensors", "tensors"),
    figure("Size", "bytes", memory_words.size),
]


def show(screen: Screen, connection: Connection) -> None:
    """Print those of the process whose peak is highest."""
    use = memory_words.fullest(connection)
    if parts := memory_words.headline(use) if use else memory_words.by_the_driver(connection):
        screen.line()
        screen.parts(parts, "bold")
    if use and (owners := answer(connection, "memory_owners", MOST_OWNERS, where=memory_words.own_rows(use))):
        screen.grid(grid(owners, _COLUMNS))
        for note in memory_words.notes(connection, use):
            screen.line(note, "dim")
