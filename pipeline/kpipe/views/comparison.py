"""A comparison of two runs, for a terminal or as Markdown."""

from collections.abc import Callable
from typing import Any

from kpipe import units
from kpipe.views import results, terminal
from kpipe.views.columns import Column, Row, figure, grid, text

MOST_ROWS = 15

_CAUSES = {
    "launches_ns": "Launch count",
    "slower_ns": "Launch time",
    "shapes_ns": "Shapes",
    "clocks_ns": "Clocks",
    "added_ns": "Added",
    "removed_ns": "Removed",
    "idle_ns": "Idle",
    "other_ns": "Copies, overlap",
}


def _signed(ns: float) -> str:
    return f"{'+' if ns > 0 else ''}{units.duration(ns)}"


def _relative(before: float, after: float) -> str:
    return f" ({after / before - 1:+.1%})" if before and after else ""


def _energy(row: Row) -> str:
    if not row["energy_significant"]:
        return ""
    change = row["b_energy_j"] - row["a_energy_j"]
    return f"{'+' if change > 0 else ''}{units.scaled(change, 'J')}{_relative(row['a_energy_j'], row['b_energy_j'])}"


def _worth_showing(row: Row, cause: str) -> bool:
    return abs(row.get(cause) or 0) >= max(1, 0.02 * abs(row["change_ns"]), 0.002 * row["a_ns"])


def _cause(name: str) -> Callable[[Row], str]:
    return lambda row: _signed(row[name]) if _worth_showing(row, name) else ""


def _table(first: Column, rows: list[Row]) -> tuple[list[str], list[list[str]], str]:
    columns: list[Column] = [first, figure("A", "a_ns", units.duration), figure("B", "b_ns", units.duration)]
    columns.append(("Change", "r", "a_ns", lambda row: _signed(row["change_ns"]) + _relative(row["a_ns"], row["b_ns"])))
    for name, heading in _CAUSES.items():
        if any(_worth_showing(row, name) for row in rows):
            columns.append((heading, "r", "a_ns", _cause(name)))
    if any(row["energy_significant"] for row in rows):
        columns.append(("Energy", "r", "a_ns", _energy))
    return grid(rows, columns)


def _headline(found: dict[str, Any]) -> list[str]:
    total, steps = found["total"], found["steps"]
    scope = (
        f"for each {found['step']} ({steps[0]:,} in A, {steps[1]:,} in B)" if found["step"] else "over the whole run"
    )
    lines = [f"A is {found['a']} and B is {found['b']}, compared {scope}."]

    def line(title: str, a: float, b: float, noise: float, form: Callable[[float], str]) -> None:
        verdict = "" if abs(b - a) > noise else ", no change" if a == b else f", within the noise of {form(noise)}"
        lines.append(f"{title}: {form(a)} → {form(b)}{_relative(a, b) * (a != b)}{verdict}")

    line("Time", total["a_ns"], total["b_ns"], total["noise_ns"], units.duration)
    if total["energy_noise_j"] is not None:
        line(
            "Energy", total["a_energy_j"], total["b_energy_j"], total["energy_noise_j"], lambda j: units.scaled(j, "J")
        )
    if causes := [
        f"{title.lower()} {_signed(total[name])}" for name, title in _CAUSES.items() if _worth_showing(total, name)
    ]:
        lines.append(f"Causes: {'; '.join(causes)}")
    return lines


def show(found: dict[str, Any], as_markdown: bool) -> None:
    out = terminal.console()

    def say(line: str, style: str = "") -> None:
        if as_markdown:
            print(results.markdown_cell(line), end="\n\n")
        else:
            out.print(terminal.printable(line), style=style, soft_wrap=True)

    for line in _headline(found):
        say(line)
    whole = "" if not found["step"] else " (whole run)"
    phase: Column = ("Phase", "l", "path", lambda row: row["path"] + ("" if row["per_step"] else whole))
    for first, noun in (text("Kernel", "label"), "kernel"), (phase, "phase"):
        rows = found[f"{noun}s"]
        changed = [row for row in rows if row["significant"] or row["energy_significant"]]
        if changed and as_markdown:
            print(results.markdown(*_table(first, changed[:MOST_ROWS])))
        elif changed:
            out.print()
            terminal.print_grid(out, *_table(first, changed[:MOST_ROWS]))
        if len(changed) > MOST_ROWS:
            say(f"… and {len(changed) - MOST_ROWS:,} more changes; --format json has them all.", "dim")
        if len(rows) > len(changed):
            say(f"No change beyond noise in {units.count(len(rows) - len(changed), noun)}.", "dim")
    if as_markdown:  # it is pasted elsewhere, without what went to stderr
        for line in [f"Warning: {each}" for each in found["warnings"]] + [
            f"Failed: {each}" for each in found["failures"]
        ]:
            say(line)
