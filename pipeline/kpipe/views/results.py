"""A query's result as a table for people, or as CSV, JSON or Markdown."""

import csv
import json
import math
import re
import sys
from collections.abc import Iterator
from decimal import Decimal
from typing import Any, TextIO

from kpipe.database import Connection
from kpipe.views import terminal

SCREEN_ROWS = 100
_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")


def each_row(result: Connection) -> Iterator[tuple[Any, ...]]:
    while rows := result.fetchmany(10_000):
        yield from rows


def _plain(value: Any) -> Any:
    """What JSON can hold."""
    if isinstance(value, Decimal):
        return float(value)
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    return value if value is None or isinstance(value, int | str) else str(value)


def readable(value: Any, column: str = "") -> str:
    if value is None:
        return "NULL"
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int):
        return str(value) if column.endswith("id") else f"{value:,}"
    if isinstance(value, float | Decimal):
        return f"{value:,.0f}" if 1000 <= abs(float(value)) < 1e15 else f"{float(value):.4g}"
    return str(value)


def for_spreadsheet(value: Any) -> Any:
    """A spreadsheet would run text that begins like a formula; an apostrophe in front keeps it text."""
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value


def markdown_cell(text: str) -> str:
    return re.sub(r"([\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_]))", r"\\\1", terminal.printable(text))


def markdown(headings: list[str], rows: list[list[str]], align: str) -> str:
    lines = [[markdown_cell(cell) for cell in line] for line in (headings, *rows)]
    lines.insert(1, ["---" if side == "l" else "--:" for side in align])
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def write_csv(result: Connection, out: TextIO) -> None:
    on_screen = out.isatty()

    def shown(value: Any) -> Any:
        return terminal.printable(value) if on_screen and isinstance(value, str) else value

    writer = csv.writer(out, lineterminator="\n")
    writer.writerow(for_spreadsheet(column[0]) for column in result.description)
    writer.writerows([shown(for_spreadsheet(value)) for value in row] for row in each_row(result))


def write(result: Connection, form: str) -> None:
    out = sys.stdout
    columns = [column[0] for column in result.description or []]
    if form == "csv":
        write_csv(result, out)
    elif form == "json":
        keys = [
            name if name not in columns[:i] else f"{name}_{columns[:i].count(name)}" for i, name in enumerate(columns)
        ]
        out.write("[")
        for number, row in enumerate(each_row(result)):
            out.write((",\n " if number else "") + json.dumps(dict(zip(keys, map(_plain, row), strict=True))))
        out.write("]\n")
    else:
        on_screen = form == "table" and out.isatty()
        rows = result.fetchmany(SCREEN_ROWS + 1) if on_screen else result.fetchall()
        texts = [list(map(readable, row, columns)) for row in (rows[:SCREEN_ROWS] if on_screen else rows)]
        numeric = [any(isinstance(row[i], int | float | Decimal) for row in rows) for i in range(len(columns))]
        align = "".join("r" if each else "l" for each in numeric)
        if form == "markdown":
            out.write(markdown(columns, texts, align))
        elif on_screen:
            terminal.print_grid(terminal.console(), columns, texts, align)
        else:  # nothing is cut from what goes to a pipe
            out.writelines(f"{line}\n" for line in terminal.grid(columns, texts, align, math.inf))
        if len(rows) > len(texts):
            print(f"… the first {SCREEN_ROWS} rows; a pipe or --format csv gets them all", file=sys.stderr)
