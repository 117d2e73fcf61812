"""A stored run, and SQL over one or several."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import duckdb

from kpipe import database
from kpipe.errors import KpipeError
from kpipe.store import folder, schema

if TYPE_CHECKING:
    import polars

_IDS_PER_RUN = 10**12
# What reaches a table without naming it.
_CATALOGUE = re.compile(r"show|database|query(_table)?|information_schema|pragma\w*|(duckdb|pg|sqlite)_\w+")


class Run:
    """A run folder. `sql` and `table` return polars frames."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        self._folder = self.path.absolute()
        #: The contents of run.json.
        self.manifest: dict[str, Any] = folder.read_manifest(self.path)

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    @property
    def name(self) -> str:
        return self._folder.resolve().name.encode(errors="replace").decode()

    @property
    def tables(self) -> list[str]:
        return list(schema.tables())

    def sql(self, query: str, parameters: Sequence[object] = ()) -> "polars.DataFrame":
        """Run DuckDB SQL over the tables. `parameters` fill its ? marks."""
        import polars

        with querying([self], query) as connection:
            result: Any = connection.sql(query, params=list(parameters) or None)
            frame = polars.DataFrame(None if result is None else result.to_arrow_table())
        # A sum of integers arrives as a 128-bit decimal, which does not mix with floats.
        return frame.with_columns(
            frame[name].cast(polars.Int64 if kind.scale == 0 and (frame[name].abs() < 2**63).all() else polars.Float64)
            for name, kind in frame.schema.items()
            if isinstance(kind, polars.Decimal)
        )

    def table(self, name: str) -> "polars.DataFrame":
        return self.sql(f"FROM {schema.table(name).name}")


def open(path: str | os.PathLike[str]) -> Run:
    """Open a run that `capture` or `analyze` stored."""
    return Run(path)


def as_run(run: Run | str | os.PathLike[str]) -> Run:
    return run if isinstance(run, Run) else Run(run)


def _select(connection: database.Connection, run: Run, table: schema.Table, id_offset: int) -> str:
    """The table with today's columns, whichever release stored it."""
    path = run._folder / "tables" / f"{table.name}.parquet"
    source, stored = "(SELECT 1 WHERE false)", set()
    if path.exists() or table.name in run.manifest.get("tables", ()):
        source = database.parquet(path)
        try:
            stored = {column[0] for column in connection.execute(f"FROM {source} LIMIT 0").description}
        except duckdb.Error as error:
            raise KpipeError(f"{path} is missing or damaged. `kpipe analyze {run.path}` builds it again.") from error

    def value(column: schema.Column) -> str:
        if column.name not in stored:
            return f"NULL::{column.type}"
        return f'"{column.name}" + {id_offset}' if column.is_run_id and id_offset else f'"{column.name}"'

    return "SELECT " + ", ".join(f'{value(column)} AS "{column.name}"' for column in table.columns) + f" FROM {source}"


def run_names(runs: Sequence[Run]) -> list[str]:
    """Folder names, or the paths as given where those are not distinct."""
    shared = Counter(run.name for run in runs)
    return [run.name if shared[run.name] == 1 else str(run.path).encode(errors="replace").decode() for run in runs]


def _tables_for(query: str) -> list[schema.Table]:
    """Those that it names; all, if it may look for others or has a name that DuckDB should suggest a correction of."""
    tables, query = schema.tables(), query.lower()
    words, sources = set(re.findall(r"\w+", query)), set(re.findall(r"\b(?:from|join)\s+(\w+)", query))
    plain = sources and sources <= tables.keys() and not any(map(_CATALOGUE.fullmatch, words))
    return [table for name, table in tables.items() if name in words or not plain]


@contextmanager
def querying(runs: Sequence[Run], only_for: str = "") -> Iterator[database.Connection]:
    """A connection with a view for each table, or `only_for` one query, which takes a fifth of the time.

    With several runs a view is their union, with a `run` column.
    """
    with database.connect() as connection:
        for table in _tables_for(only_for):
            selects = [_select(connection, run, table, n * _IDS_PER_RUN) for n, run in enumerate(runs)]
            if len(runs) > 1:
                names = map(database.literal, run_names(runs))
                selects = [f"SELECT {name} AS run, * FROM ({each})" for name, each in zip(names, selects, strict=True)]
            connection.execute(f"CREATE VIEW {table.name} AS {' UNION ALL '.join(selects)}")
        try:
            yield connection
        except duckdb.Error as error:
            raise KpipeError(f"{error}\n`kpipe tables` lists the tables and their columns.") from error


def records(connection: database.Connection, query: str, *parameters: object) -> list[dict[str, Any]]:
    result = connection.execute(query, list(parameters))
    columns = [column[0] for column in result.description]
    return [dict(zip(columns, row, strict=True)) for row in result.fetchall()]
