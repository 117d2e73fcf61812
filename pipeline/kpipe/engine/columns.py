"""Holds the per-activity arrays while the nodes work on them."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from threading import Lock

import numpy as np
import pyarrow as pa

from kpipe.core import database, memory
from kpipe.core.arrays import Array
from kpipe.engine.declarations import ACTIVITIES, Column

BATCH_ROWS = 1 << 17


class ColumnStore:
    """The arrays of one analysis. Where memory is tight, each is on disk except while it is used."""

    def __init__(self, connection: database.Connection, scratch: Path, at_most: int) -> None:
        """`at_most` bounds the number of activities, which is known exactly only once the inputs are merged."""
        self._connection = connection
        self._scratch = scratch
        self.is_tight = memory.is_tight(at_most)
        self._arrays: dict[Column, Array | Path] = {}
        self._computing: dict[Column, Lock] = defaultdict(Lock)

    @cached_property
    def length(self) -> int:
        """The number of activities."""
        with database.cursor(self._connection) as connection:
            return int(connection.execute(f"SELECT count(*) FROM {ACTIVITIES}").fetchall()[0][0])

    def has(self, column: Column) -> bool:
        """Say whether a column has been stored."""
        return column in self._arrays

    def put(self, column: Column, values: Array) -> None:
        """Keep a column's values. They are shared from now on, and so become read-only."""
        if values.dtype != column.dtype or values.shape != (self.length,):
            raise TypeError(f"{column.name} must be {self.length} of {column.dtype}, not {values.shape} {values.dtype}")
        values.flags.writeable = False
        if self.is_tight and len(values):
            self._arrays[column] = path = self._scratch / f"{column.name}.npy"
            np.save(path, values)
        else:
            self._arrays[column] = values

    def get(self, column: Column, picked: Array | slice) -> Array:
        """Return some of a column's values. From disk, only the pages that hold them are read."""
        with self._computing[column]:
            if column.sql and not self.has(column):
                self.put(column, self._compute(column))
        kept = self._arrays[column]
        return np.asarray((np.load(kept, mmap_mode="r") if isinstance(kept, Path) else kept)[picked])

    def _compute(self, column: Column) -> Array:
        values = np.empty(self.length, column.dtype)
        for rows, batch in self.batches(str(column.sql)):
            values[rows] = batch[0].to_numpy(zero_copy_only=False)
        return values

    def batches(self, select_list: str) -> Iterator[tuple[slice, pa.RecordBatch]]:
        """Yield columns of `_activities` in batches, each with its rows. With no activities there
        is one empty batch.
        """
        with database.cursor(self._connection) as connection:
            reader = connection.sql(f"SELECT {select_list} FROM {ACTIVITIES}").to_arrow_reader(BATCH_ROWS)
            first = 0
            for batch in reader if self.length else [pa.RecordBatch.from_pylist([], reader.schema)]:
                yield slice(first, first + len(batch)), batch
                first += len(batch)

    def clear(self) -> None:
        """Let all arrays go."""
        self._arrays.clear()
