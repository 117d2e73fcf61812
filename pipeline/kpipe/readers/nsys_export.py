"""Read-only access to an nsys SQLite export, in which any table or column may be absent."""

import os
import shutil
import sqlite3
import struct
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any
from urllib.parse import quote

import adbc_driver_manager
import adbc_driver_sqlite
import pyarrow as pa
from numpy.typing import NDArray

from kpipe.database import identifier
from kpipe.errors import KpipeError

MAGIC = b"SQLite format 3\0"
MISSING = -(2**62)  # stands for NULL among integers
Array = NDArray[Any]
_PIECE_ROWS = 1 << 16


def _check_whole(path: Path) -> None:
    with path.open("rb") as file:
        header = file.read(100).ljust(100, b"\xff")
    page_size, changes, pages = struct.unpack_from(">H6xII", header, 16)
    expected = pages * (65536 if page_size == 1 else page_size)
    counted = changes == struct.unpack_from(">I", header, 92)[0]  # else the page count is stale
    size = path.stat().st_size
    if size < 512 or (counted and size < expected):
        raise KpipeError(f"this SQLite file is truncated at {size:,} bytes. Copy or export it again.")


class Export:
    def __init__(self, path: Path, scratch: Path) -> None:
        _check_whole(path)
        if (log := Path(f"{path}-wal")).exists() and log.stat().st_size:
            # Rows that are still in the write-ahead log can be read only by writing beside the file.
            shutil.copyfile(log, scratch / "copy.sqlite-wal")
            path = Path(shutil.copyfile(path, scratch / "copy.sqlite"))
            merge = sqlite3.connect(path)
            merge.execute("PRAGMA journal_mode = DELETE")
            merge.close()
        self._uri = f"file:{quote(os.fsencode(path.absolute()))}?immutable=1"
        self._connection = sqlite3.connect(self._uri, uri=True)
        self._connection.text_factory = lambda raw: raw.decode(errors="replace")
        self._columns = {
            table: [column[1] for column in self.rows(f"PRAGMA table_info({identifier(table)})")]
            for (table,) in self.rows("SELECT name FROM sqlite_master WHERE type = 'table'")
        }

    def close(self) -> None:
        self._connection.close()

    @property
    def tables(self) -> list[str]:
        return list(self._columns)

    def has(self, table: str, *columns: str) -> bool:
        return table in self._columns and set(columns) <= set(self._columns[table])

    def column(self, table: str, *spellings: str) -> str:
        """The first of these that the table has, as SQL; NULL if it has none."""
        return next((identifier(name) for name in spellings if self.has(table, name)), "NULL")

    def rows(self, query: str) -> list[Any]:
        return self._connection.execute(query).fetchall()

    def records(self, table: str) -> list[dict[str, Any]]:
        """A whole small table."""
        rows = self.rows(f"SELECT * FROM {identifier(table)}") if self.has(table) else []
        return [dict(zip(self._columns[table], row, strict=True)) for row in rows]

    def strings(self, ids: list[int]) -> dict[int, str]:
        """Only the strings asked for: StringIds also holds the recorded environment."""
        if not self.has("StringIds"):
            return {}
        wanted = ",".join(str(int(each)) for each in ids)
        return dict(self.rows(f"SELECT id, CAST(value AS TEXT) FROM StringIds WHERE id IN ({wanted})"))

    @contextmanager
    def stream(self, query: str) -> Iterator[pa.RecordBatchReader]:
        """A large result, several times faster than the standard library. Types come from the first rows."""
        with (
            adbc_driver_sqlite.connect(self._uri) as database,
            adbc_driver_manager.AdbcConnection(database) as connection,
            adbc_driver_manager.AdbcStatement(connection) as statement,
        ):
            # The first batch, in which the types are found out, takes half as long again.
            statement.set_options(**{"adbc.sqlite.query.batch_rows": "2048"})
            statement.set_sql_query(query)
            with pa.RecordBatchReader.from_stream(statement.execute_query()[0]) as batches:
                yield batches

    def integers(self, table: str, where: str = "1", **columns: str) -> Iterator[dict[str, Array]]:
        """A large table in order, piece by piece, with an array for each of these SQL expressions."""

        def fetch(first: int) -> dict[str, Array] | None:
            piece = f"rowid BETWEEN {first} AND {first + stride - 1}"
            with self.stream(f"SELECT {', '.join(columns.values())} FROM {table} WHERE {piece} AND {where}") as batches:
                rows = batches.read_all()
            arrays = (column.cast(pa.int64()).fill_null(MISSING).to_numpy() for column in rows.columns)
            return dict(zip(columns, arrays, strict=True)) if len(rows) else None

        ends = (self.rows(f"SELECT coalesce({end}(rowid), 0) FROM {table}")[0][0] for end in ("min", "max"))
        lowest, highest = ends
        stride, threads = max(_PIECE_ROWS, (highest - lowest) >> 14), min(4, os.cpu_count() or 1)
        with ThreadPoolExecutor(threads) as pool:
            pieces = (pool.submit(fetch, first) for first in range(lowest, highest + 1, stride))
            ahead = deque(islice(pieces, threads + 1))
            while ahead:
                try:
                    rows = ahead.popleft().result()
                except (OSError, pa.ArrowException) as error:
                    raise sqlite3.DatabaseError(error) from error
                ahead.extend(islice(pieces, 1))
                if rows:
                    yield rows
