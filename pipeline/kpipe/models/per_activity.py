"""Arrays with an entry for each activity: columns of the traces, and what the models find out."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from kpipe import database
from kpipe.database import Connection

Array = NDArray[Any]
NONE = -1  # stands for NULL in an array of ids
MOST_IN_MEMORY = 2_000_000  # activities; beyond that an array is on disk except while it is used
_BATCH_ROWS = 1 << 17


def to_arrow(name: str, values: Array) -> pa.Array:
    """NaN becomes NULL, and so does NONE in a column whose name ends in _id."""
    missing = values == NONE if name.endswith("_id") else np.isnan(values) if values.dtype.kind == "f" else None
    return pa.array(values, mask=missing if missing is not None and missing.any() else None)


class PerActivity:
    """`each[name]` is what a model stored under that name, or else SQL over _activities that gives no NULL.

    The arrays are shared, and must not be changed.
    """

    def __init__(self, connection: Connection, scratch: Path, at_most: int) -> None:
        self._connection, self.scratch, self.fits_in_memory = connection, scratch, at_most <= MOST_IN_MEMORY
        self._arrays: dict[str, Array | tuple[Path, np.dtype[Any]]] = {}
        self.stored: list[str] = []
        self._making: dict[str, Lock] = defaultdict(Lock)

    @cached_property
    def count(self) -> int:
        with database.cursor(self._connection) as connection:
            return int(connection.execute("SELECT count(*) FROM _activities").fetchall()[0][0])

    def _keep(self, name: str, values: Array) -> None:
        self._arrays[name] = values
        if not self.fits_in_memory:
            (path := self.scratch / f"array{list(self._arrays).index(name)}").write_bytes(values.data)
            self._arrays[name] = path, values.dtype

    def _batches(self, columns: str) -> Iterator[tuple[slice, pa.RecordBatch]]:
        """There is at least one."""
        with database.cursor(self._connection) as connection:
            batches, start = connection.sql(f"SELECT {columns} FROM _activities").to_arrow_reader(_BATCH_ROWS), 0
            for batch in batches if self.count else [pa.RecordBatch.from_pylist([], batches.schema)]:
                yield slice(start, start := start + len(batch)), batch

    def _evaluate(self, sql: str) -> Array:
        for rows, batch in self._batches(sql):
            part = batch[0].to_numpy(zero_copy_only=False)
            if not rows.start:
                values = np.empty(self.count, part.dtype)
            values[rows] = part
        return values

    def store(self, **columns: Array) -> None:
        for name, values in columns.items():
            self._keep(name, values)
            self.stored.append(name)

    def __getitem__(self, name: str) -> Array:
        return self.of(name, slice(0, self.count))

    def of(self, name: str, picked: Array | slice) -> Array:
        """The same as `each[name][picked]`, without reading the rest from disk."""
        with self._making[name]:
            if name not in self._arrays:
                self._keep(name, values := self._evaluate(name))
                return values[picked]
        if not isinstance(kept := self._arrays[name], tuple):
            return kept[picked]
        first, last = (picked.start, picked.stop) if isinstance(picked, slice) else (picked.min(), picked.max() + 1)
        with kept[0].open("rb") as file:
            part = np.fromfile(file, kept[1], int(last - first), offset=int(first) * kept[1].itemsize)
        return part if isinstance(picked, slice) else part[picked - first]

    def drain(self, columns: str, arrays: list[str]) -> Iterator[pa.RecordBatch]:
        """These columns of _activities with these arrays. All arrays are then let go."""
        for rows, batch in self._batches(columns):
            for name in arrays:
                batch = batch.append_column(name, to_arrow(name, self.of(name, rows)))
            yield batch
        while self._arrays:
            if isinstance(kept := self._arrays.popitem()[1], tuple):
                kept[0].unlink()
