"""Prints a comparison of two runs, for a terminal or as Markdown."""

import math
from collections.abc import Sequence
from functools import partial

from kpipe.analysis.compare.result import Comparison
from kpipe.core import units
from kpipe.core.database import Row
from kpipe.reporting.comparison_words import CAUSES, cause_cell, changed, headline, main_cause, relative, signed
from kpipe.reporting.terminal import results
from kpipe.reporting.terminal.columns import Column, figure, grid, text
from kpipe.reporting.terminal.console import Grid, Screen

MOST_ROWS = 15


def _energy_cell(row: Row) -> str:
    if not row["energy_significant"]:
        return ""
    before, after = row["a_energy_j"], row["b_energy_j"]
    return signed(after - before, units.joules) + relative(before, after)


def _table(first: Column, rows: Sequence[Row], width: float = math.inf) -> Grid:
    """Each cause gets a column, or only the largest where the screen is too narrow for that."""
    change = Column("Change", "a_ns", lambda row: signed(row["change_ns"]) + relative(row["a_ns"], row["b_ns"]))
    times = [first, figure("A", "a_ns", units.duration), figure("B", "b_ns", units.duration), change]

    def with_causes(causes: list[Column]) -> Grid:
        optional = [*causes, Column("Energy", "a_ns", _energy_cell)]
        return grid(rows, [*times, *(column for column in optional if any(map(column.cell, rows)))])

    whole = with_causes([Column(heading, "a_ns", partial(cause_cell, cause)) for cause, heading in CAUSES.items()])
    fits = max(map(len, whole.lines(width))) <= width
    return whole if fits else with_causes([Column("Mostly", "a_ns", main_cause)])


def show(found: Comparison, as_markdown: bool) -> None:
    """Print the totals, and then the phases, categories and kernels that changed."""
    screen = Screen()

    def say(line: str, style: str = "") -> None:
        if as_markdown:
            print(results.markdown_cell(line), end="\n\n")
        else:
            screen.prose(line, style)

    def show_changes(first: Column, rows: Sequence[Row], noun: str) -> None:
        shown = changed(rows)
        if shown and as_markdown:
            print(results.markdown(_table(first, shown[:MOST_ROWS])))
        elif shown:
            screen.line()
            screen.grid(_table(first, shown[:MOST_ROWS], screen.width))
        if len(shown) > MOST_ROWS:
            say(f"… and {len(shown) - MOST_ROWS:,} more changes; --format json has them all.", "dim")
        if len(rows) > len(shown):
            say(f"No change beyond noise in {units.count(len(rows) - len(shown), noun)}.", "dim")

    def phase_cell(row: Row) -> str:
        return f"{row['path']} (whole run)" if found.step and not row["per_step"] else row["path"]

    for line in headline(found):
        say(line)
    show_changes(Column("Phase", "path", phase_cell, is_numeric=False), found.phases, "phase")
    show_changes(text("Category", "category"), found.categories, "category")
    show_changes(text("Kernel", "label"), found.kernels, "kernel")
    if as_markdown:  # it is pasted elsewhere, without what went to standard error
        for warning in found.warnings:
            say(f"Warning: {warning}")
        for failure in found.failures:
            say(f"Failed: {failure}")
