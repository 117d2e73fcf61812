"""Describes tables on a screen, column by column."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from kpipe.core import units
from kpipe.core.database import Row
from kpipe.core.text import shortened
from kpipe.reporting.step_words import with_interval
from kpipe.reporting.terminal.console import Grid, Screen
from kpipe.reporting.terminal.sections import Section


@dataclass(frozen=True)
class Column:
    """A column. It is left out if no row has a value in `field`."""

    heading: str
    field: str
    cell: Callable[[Row], str]
    is_numeric: bool = True


def figure(heading: str, field: str, form: Callable[[Any], str] = "{:,}".format) -> Column:
    """Return a column of numbers."""
    return Column(heading, field, lambda row: units.UNKNOWN if row[field] is None else form(row[field]))


def text(heading: str, field: str) -> Column:
    """Return a column of words."""
    return Column(heading, field, figure(heading, field, str).cell, is_numeric=False)


def _bound(row: Row) -> str:
    return f"{row['bound']} ({row['note']})" if row["note"] else row["bound"] or units.UNKNOWN


ENERGY = Column("Energy", "energy_j", with_interval)
BOUND = Column("Bound", "bound", _bound, is_numeric=False)
ORIGIN = Column("Mostly for", "origin", lambda row: row["origin"] or "", is_numeric=False)
GPU = figure("GPU", "gpu")
PHASE = Column("Phase", "text", lambda row: "  " * row["level"] + row["text"], is_numeric=False)


def grid(rows: Sequence[Row], columns: Sequence[Column]) -> Grid:
    """Format the rows."""
    shown = [column for column in columns if any(row[column.field] is not None for row in rows)]
    cells = [[shortened(column.cell(row)) for column in shown] for row in rows]
    return Grid([column.heading for column in shown], cells, [column.is_numeric for column in shown])


def show_rows(screen: Screen, rows: Sequence[Row], columns: Sequence[Column], total: int = 0, table: str = "") -> None:
    """Print the rows after an empty line. If they are fewer than `total`, say which table has the rest."""
    formatted = grid(rows, columns)
    if formatted.headings:
        screen.line()
        screen.grid(formatted)
    if rows and total > len(rows):
        screen.line(f"… and {total - len(rows):,} more in `{table}`", "dim")


def table_section(
    rows: Sequence[Row], columns: Sequence[Column], most: int, table: str = "", total: int = 0
) -> Section:
    """Return a section that shows the first of the rows. `table` is the one that has them all."""
    total = max(total, len(rows)) if table else 0
    return Section(lambda screen, size: show_rows(screen, rows[:size], columns, total, table), min(most, len(rows)), 2)
