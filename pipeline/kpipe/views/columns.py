"""Tables on a screen, described column by column."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from kpipe import units
from kpipe.views import terminal

if TYPE_CHECKING:
    from rich.console import Console

Row = dict[str, Any]
# A heading, its side, the field that must be known of some row for it to show, and its text.
Column = tuple[str, str, str, Callable[[Row], str]]


def joules(row: Row) -> str:
    """With the wider side of its 90% interval."""
    if not row["energy_j"] or row["energy_high_j"] is None:
        return units.scaled(row["energy_j"], "J")
    margin = max(row["energy_high_j"] / row["energy_j"] - 1, 1 - row["energy_low_j"] / row["energy_j"])
    return f"{units.scaled(row['energy_j'], 'J')} ±{max(0.01, margin):.0%}"


def text(heading: str, field: str, side: str = "l") -> Column:
    return heading, side, field, lambda row: units.UNKNOWN if row[field] is None else str(row[field])


def figure(heading: str, field: str, form: Callable[[Any], str]) -> Column:
    return heading, "r", field, lambda row: units.UNKNOWN if row[field] is None else form(row[field])


def grid(rows: list[Row], columns: list[Column]) -> tuple[list[str], list[list[str]], str]:
    """Headings, cells and sides."""
    shown = [column for column in columns if any(row[column[2]] is not None for row in rows)]
    cells = [[column[3](row) for column in shown] for row in rows]
    return [column[0] for column in shown], cells, "".join(column[1] for column in shown)


def print_columns(out: "Console", rows: list[Row], columns: list[Column]) -> None:
    if (table := grid(rows, columns))[0]:
        out.print()
        terminal.print_grid(out, *table)


ENERGY: Column = ("Energy", "r", "energy_j", joules)
