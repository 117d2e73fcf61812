"""Prints a query's result as a table for people, or as CSV, JSON or Markdown."""

import csv
import json
import math
import re
import sys
from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import Any, TextIO

from kpipe.core.database import Connection
from kpipe.core.errors import KpipeError
from kpipe.core.text import as_utf8, printable
from kpipe.reporting.terminal.console import Grid, Screen
from kpipe.store import write_guard
from kpipe.store.query import for_each_run, querying, unique_names
from kpipe.store.run import Run

SCREEN_ROWS = 100
FORMULA = re.compile(r"^(\s*[=+\-@]|[\t\r])")  # text that a spreadsheet would run


def each_row(result: Connection) -> Iterator[tuple[Any, ...]]:
    """Yield a result's rows without holding them all."""
    while rows := result.fetchmany(10_000):
        yield from rows


def _plain(value: Any) -> Any:
    """Convert a value to what JSON can hold."""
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
    """Format a value for people. Ids get no separators between their digits."""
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
    """Put an apostrophe before text that begins like a formula, which keeps it text."""
    return f"'{value}" if isinstance(value, str) and FORMULA.match(value) else value


def markdown_cell(text: str) -> str:
    """Escape whatever Markdown would take for markup."""
    return re.sub(r"([\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_]))", r"\\\1", printable(text))


def markdown(grid: Grid) -> str:
    """Return a table in Markdown."""
    lines = [[markdown_cell(cell) for cell in line] for line in (grid.headings, *grid.rows)]
    lines.insert(1, ["--:" if is_numeric else "---" for is_numeric in grid.is_numeric])
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def _write_csv(result: Connection, out: TextIO) -> None:
    on_screen = out.isatty()

    def shown(value: Any) -> Any:
        return printable(value) if on_screen and isinstance(value, str) else value

    writer = csv.writer(out, lineterminator="\n")
    writer.writerow(for_spreadsheet(column[0]) for column in result.description)
    writer.writerows([shown(for_spreadsheet(value)) for value in row] for row in each_row(result))


def _write_json(result: Connection, columns: list[str], out: TextIO) -> None:
    keys = unique_names(columns)
    out.write("[")
    for number, row in enumerate(each_row(result)):
        out.write((",\n " if number else "") + json.dumps(dict(zip(keys, map(_plain, row), strict=True))))
    out.write("]\n")


def _grid(columns: list[str], rows: list[tuple[Any, ...]]) -> Grid:
    is_numeric = [any(isinstance(row[at], int | float | Decimal) for row in rows) for at in range(len(columns))]
    return Grid(columns, [list(map(readable, row, columns)) for row in rows], is_numeric)


def write(result: Connection, form: str) -> None:
    """Print the result of the connection's last query. Only a table on a terminal is ever cut short."""
    columns = [column[0] for column in result.description or []]
    if form == "csv":
        _write_csv(result, sys.stdout)
    elif form == "json":
        _write_json(result, columns, sys.stdout)
    elif form == "markdown":
        sys.stdout.write(markdown(_grid(columns, result.fetchall())))
    elif not sys.stdout.isatty():
        sys.stdout.writelines(f"{line}\n" for line in _grid(columns, result.fetchall()).lines())
    else:
        Screen().grid(_grid(columns, result.fetchmany(SCREEN_ROWS)))
        if result.fetchone():
            print(f"… the first {SCREEN_ROWS} rows; a pipe or --format csv gets them all", file=sys.stderr)


def show_query(runs: Sequence[Run], query: str, form: str, each_run: bool = False) -> None:
    """Print the result of a user's SQL. Several runs are queried together, or each alone."""
    query = as_utf8(query)
    runs = list({run.folder.resolve(): run for run in runs}.values())
    with querying(runs, query) as connection:
        if not connection.extract_statements(query):
            raise KpipeError("the query is empty")
        write_guard.check(connection, query, (), runs)
        is_split = each_run and len(runs) > 1
        write(for_each_run(runs, query, connection) if is_split else connection.execute(query), form)
