"""Runs SQL from someone who is not trusted with more than a run's tables, within limits of time and size."""

import json
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from decimal import Decimal
from pathlib import Path
from typing import Any, TypedDict

import psutil

from kpipe.core import database, sql_parsing
from kpipe.core.database import Connection
from kpipe.core.errors import KpipeError
from kpipe.core.text import shortened
from kpipe.store import catalogue
from kpipe.store.query import querying, unique_names
from kpipe.store.run import Run

MOST_ROWS, MOST_CHARACTERS, LONGEST_CELL, MOST_SECONDS = 1000, 60_000, 2000, 10
MOST_BYTES = 10**9
_MEMORY_LIMIT = "700MB"  # for DuckDB's joins and sorts. It does not count the values that a query makes
_WATCH_S = 0.01
_HARMLESS_TABLE_FUNCTIONS = {"range", "generate_series", "unnest"}  # some others write files, even in a SELECT


class Rows(TypedDict):
    """The start of a query's result, in types that JSON has."""

    columns: list[str]
    rows: list[list[Any]]
    truncated: bool  # whether rows were left out


def _confine(connection: Connection, run: Run) -> None:
    """Allow only the files of the tables. The rest of a run can hold the workload's environment."""
    paths = ", ".join(database.path_literal(run.folder / "tables" / f"{name}.parquet") for name in catalogue.tables())
    connection.execute(
        f"SET allowed_paths = [{paths}]; SET memory_limit = '{_MEMORY_LIMIT}'; SET temp_directory = '';"
        " SET python_enable_replacements = false; SET enable_external_access = false; SET lock_configuration = true"
    )


def _check_only_reads(connection: Connection, query: str) -> None:
    statements = connection.extract_statements(query)
    found = sql_parsing.references(connection, query) if len(statements) == 1 else None
    if found is None:
        raise KpipeError("give one SELECT statement: nothing else is run here")
    if refused := sorted(found.table_functions - _HARMLESS_TABLE_FUNCTIONS):
        raise KpipeError(f"{refused[0]}() is not allowed here: a query reads only the run's tables")


def _cell(value: object) -> Any:
    """Return a value as JSON has it, or as shortened text if it is long."""
    if isinstance(value, str):
        return shortened(value, LONGEST_CELL)
    text = json.dumps(
        value, skipkeys=True, default=lambda other: float(other) if isinstance(other, Decimal) else str(other)
    )
    return (
        json.loads(text, parse_constant=lambda _: None) if len(text) <= LONGEST_CELL else shortened(text, LONGEST_CELL)
    )


def _fetch(result: Connection, most_rows: int) -> Rows:
    columns = unique_names([shortened(column[0], 200) for column in result.description])
    found, room = Rows(columns=columns, rows=[], truncated=False), MOST_CHARACTERS - len(json.dumps(columns))
    if room < 0:
        raise KpipeError("the query has too many columns")
    while (row := result.fetchone()) is not None:
        cells = [_cell(value) for value in row]
        room -= len(json.dumps(cells))
        if room < 0 or len(found["rows"]) == most_rows:
            found["truncated"] = True
            break
        found["rows"].append(cells)
    return found


def query_here(run: Run, sql: str, most_rows: int) -> Rows:
    """Run one SELECT in this process. It cannot write, and it reads nothing but the run's tables."""
    with querying([run], sql) as connection:
        _check_only_reads(connection, sql)
        _confine(connection, run)
        return _fetch(connection.execute(sql), most_rows)


def _watch(process: "subprocess.Popen[str]") -> str:
    """Return what the process prints, unless it takes too long or too much memory."""
    deadline, watched = time.monotonic() + MOST_SECONDS, psutil.Process(process.pid)
    while time.monotonic() < deadline:
        with suppress(subprocess.TimeoutExpired):
            return process.communicate(timeout=_WATCH_S)[0]
        with suppress(psutil.Error):
            if watched.memory_info().rss > MOST_BYTES:
                raise KpipeError(f"the query was stopped, as it needs more than {MOST_BYTES / 1e9:g} GB of memory")
    raise KpipeError(f"the query was stopped after {MOST_SECONDS} s")


def query(run: Run, sql: str, most_rows: int) -> Rows:
    """Run one SELECT as `query_here` does, in a process that is ended at the limits of time and memory."""
    if not 1 <= most_rows <= MOST_ROWS:
        raise KpipeError(f"ask for 1 to {MOST_ROWS} rows, and aggregate for more")
    command = [sys.executable, "-P", "-m", __name__, str(run.folder), str(most_rows)]
    with tempfile.TemporaryFile() as request:
        request.write(json.dumps(sql).encode())
        request.seek(0)
        with subprocess.Popen(command, stdin=request, stdout=subprocess.PIPE, text=True) as process:
            try:
                answer: Rows | str = json.loads(_watch(process) or '"the query ended its process"')
            finally:
                process.kill()
    if isinstance(answer, str):
        raise KpipeError(answer)
    return answer


if __name__ == "__main__":
    try:
        print(json.dumps(query_here(Run(Path(sys.argv[1])), json.load(sys.stdin), int(sys.argv[2]))))
    except (KpipeError, OSError) as error:
        print(json.dumps(str(error)))
