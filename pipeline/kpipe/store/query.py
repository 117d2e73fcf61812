"""Opens one stored run, or several, for SQL."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain, count

import duckdb

from kpipe.core import database, sql_parsing
from kpipe.core.database import Connection, Row
from kpipe.core.errors import KpipeError
from kpipe.store import catalogue, ids
from kpipe.store.opened import OpenedRun, distinct_names
from kpipe.store.parsed import parsed

_IDS_PER_RUN = 10**12  # when runs are queried together, each one's ids are moved up by this much more than the last's


def _select(connection: Connection, run: OpenedRun, table: catalogue.Table, id_offset: int) -> str:
    """Return a query for one run's table with today's columns. Those that its release did not have are NULL."""
    path = run.folder / "tables" / f"{table.name}.parquet"
    source, stored = "(SELECT 1 WHERE false)", []
    if path.exists() or table.name in run.manifest.get("tables", ()):
        source = database.parquet(path)
        with suppress(duckdb.Error):
            stored = connection.sql(f"FROM {source}").columns
        written_bytes = run.manifest.get("table_bytes", {}).get(table.name)
        is_same_table = any(column.name in stored for column in table.columns[:2])
        if not is_same_table or written_bytes not in (None, path.stat().st_size):
            raise KpipeError(f"{path} is missing or damaged. `kpipe analyze {run.path}` builds it again.")
    elif "tables" not in run.manifest:
        raise KpipeError(f"{run.path} was recorded, but not analysed. `kpipe analyze {run.path}` does that.")

    def value(column: catalogue.Column) -> str:
        if column.name not in stored:
            return f"NULL::{column.type}"
        if id_offset and ids.is_of_one_run(table.name, column.name):
            return f'"{column.name}" + {id_offset}'
        return f'"{column.name}"'

    return "SELECT " + ", ".join(f'{value(column)} AS "{column.name}"' for column in table.columns) + f" FROM {source}"


def _create_table_view(connection: Connection, runs: Sequence[OpenedRun], table: catalogue.Table) -> None:
    selects = [_select(connection, run, table, number * _IDS_PER_RUN) for number, run in enumerate(runs)]
    if len(runs) > 1:
        names = map(database.literal, distinct_names(runs))
        selects = [f"SELECT {name} AS run, * FROM ({select})" for name, select in zip(names, selects, strict=True)]
    connection.execute(f"CREATE VIEW {table.name} AS {' UNION ALL '.join(selects)}")


def _with_needs(names: Iterable[str]) -> list[str]:
    """Return these tables and answers, each after those that it reads."""
    answers, needed = catalogue.answers(), []
    for name in sorted(names):
        needed += [*_with_needs(parsed(name, answers[name]).relations), name] if name in answers else [name]
    return list(dict.fromkeys(needed))


def _needed_by(connection: Connection, query: str) -> list[str]:
    """Return the tables and answers that a query needs.

    That is every table if the query may look for tables by other means, or has a name that DuckDB should correct.
    """
    tables, found = catalogue.tables().keys(), sql_parsing.references(connection, query)
    if found is None:
        return list(tables)
    known = found.relations & (tables | catalogue.answers().keys())
    is_plain = known and known == found.relations and not found.may_read_others
    return _with_needs(known | (found.subqueries & tables if is_plain else tables))


@contextmanager
def querying(runs: Sequence[OpenedRun], only_for: str = "") -> Iterator[Connection]:
    """Yield a connection with a view for each table, or with only those that the query `only_for` needs.

    With several runs each view is their union, with a `run` column. DuckDB's errors in the block become KpipeErrors.
    """
    for run in runs:
        run.refresh()
    with database.connect() as connection:
        for name in _needed_by(connection, only_for) if only_for else catalogue.tables():
            if name in catalogue.tables():
                _create_table_view(connection, runs, catalogue.tables()[name])
            else:
                connection.execute(f"CREATE VIEW {name} AS {catalogue.answers()[name]}")
        try:
            yield connection
        except duckdb.Error as error:
            raise KpipeError(f"{error}\n`kpipe tables` lists the tables and their columns.") from error


def unique_names(columns: Sequence[str]) -> list[str]:
    """Number the names that a result repeats, as in kernel_id and kernel_id_1."""
    unique: list[str] = []
    for name in columns:
        unique.append(next(each for each in chain([name], (f"{name}_{n}" for n in count(1))) if each not in unique))
    return unique


def for_each_run(runs: Sequence[OpenedRun], query: str, connection: Connection) -> Connection:
    """Answer a query for each run by itself, and execute the union of the answers on `connection`."""
    selects = []
    for number, (run, name) in enumerate(zip(runs, distinct_names(runs), strict=True)):
        with querying([run], query) as own:
            connection.register(f"answer{number}", own.sql(query).to_arrow_table())
        selects.append(f"SELECT {database.literal(name)} AS run, * FROM answer{number}")
    return connection.execute(" UNION ALL ".join(selects))


def create_answer(connection: Connection, name: str) -> str:
    """Make a view of one of the files in queries/answers, on a connection that has all the tables. Return its name."""
    for needed in _with_needs([f"_{name}"]):
        if needed in catalogue.answers():
            connection.execute(f"CREATE VIEW IF NOT EXISTS {needed} AS {catalogue.answers()[needed]}")
    return f"_{name}"


def answer(connection: Connection, name: str, limit: int | None = None, where: str = "true") -> list[Row]:
    """Return the first rows of such a file that meet a condition."""
    query = f"FROM {create_answer(connection, name)} WHERE {where}"
    return database.rows(connection, query if limit is None else f"{query} LIMIT {limit}")
