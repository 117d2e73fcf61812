"""A run's tables in other formats. Each function writes one new file."""

import sqlite3
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from kpipe import database
from kpipe.database import Connection, literal
from kpipe.store import schema
from kpipe.views import perfetto, results

_SQLITE_TYPES = {"VARCHAR": "TEXT", "DOUBLE": "REAL"}


def _duckdb(connection: Connection, path: Path) -> None:
    connection.execute(f"ATTACH {database.path_literal(path)} AS copy")
    for table in schema.tables().values():
        connection.execute(f"CREATE TABLE copy.{table.name} AS FROM {table.name}")
        connection.execute(f"COMMENT ON TABLE copy.{table.name} IS {literal(table.meaning)}")
        for column in table.columns:
            connection.execute(f'COMMENT ON COLUMN copy.{table.name}."{column.name}" IS {literal(column.meaning)}')
    connection.execute("DETACH copy")


def _sqlite(connection: Connection, path: Path) -> None:
    with closing(sqlite3.connect(path)) as copy, copy:
        for table in schema.tables().values():
            columns = ", ".join(f'"{each.name}" {_SQLITE_TYPES.get(each.type, "INTEGER")}' for each in table.columns)
            copy.execute(f"CREATE TABLE {table.name} ({columns})")
            rows = results.each_row(connection.execute(f"FROM {table.name}"))
            copy.executemany(f"INSERT INTO {table.name} VALUES ({', '.join('?' * len(table.columns))})", rows)


def _perfetto(connection: Connection, path: Path) -> None:
    with path.open("w", encoding="utf-8") as out:
        perfetto.write(connection, out)


def _csv(connection: Connection, path: Path) -> None:
    with path.open("w", encoding="utf-8", newline="") as out:
        results.write_csv(connection.execute(f"FROM {path.stem}"), out)


def _parquet(connection: Connection, path: Path) -> None:
    connection.execute(f"COPY (FROM {path.stem}) TO {database.path_literal(path)} (FORMAT parquet)")


Writer = Callable[[Connection, Path], None]
ONE_FILE: dict[str, Writer] = {"duckdb": _duckdb, "sqlite": _sqlite, "perfetto": _perfetto}
FILE_PER_TABLE: dict[str, Writer] = {"csv": _csv, "parquet": _parquet}  # the file's name says which
