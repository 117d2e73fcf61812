"""What every model works on: one DuckDB connection, the inputs' facts, the options, and the findings so far.

Working tables begin with an underscore. Activities and ranges are numbered from 0 without holes, so a model can
treat an id as an index, and a table with a row for each activity needs no id column.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from kpipe.database import Connection
from kpipe.errors import Finding
from kpipe.options import Options
from kpipe.readers.facts import Facts

Array = NDArray[Any]
NONE = -1  # stands for NULL in an array of ids

_TYPES = {int: pa.int64(), float: pa.float64(), str: pa.string(), bool: pa.bool_()}


@dataclass
class Workspace:
    connection: Connection
    sources: list[Facts]
    options: Options
    findings: list[Finding] = field(default_factory=list)

    def arrays(self, query: str) -> list[Array]:
        """The result's columns. The query must leave no NULL in them."""
        return [np.asarray(column) for column in self.connection.execute(query).fetchnumpy().values()]

    def rows(self, query: str) -> list[Any]:
        return self.connection.execute(query).fetchall()

    def records(self, query: str) -> list[dict[str, Any]]:
        result = self.connection.execute(query)
        columns = [column[0] for column in result.description]
        return [dict(zip(columns, row, strict=True)) for row in result.fetchall()]

    def count(self, table: str) -> int:
        return int(self.rows(f"SELECT count(*) FROM {table}")[0][0])

    def put(self, table: str, **columns: Array | pa.Array) -> None:
        """Make a table from arrays. NaN becomes NULL, and so does NONE in a column whose name ends in _id."""

        def convert(name: str, values: Array | pa.Array) -> pa.Array:
            if isinstance(values, np.ndarray):
                missing = np.isnan(values) if values.dtype.kind == "f" else None
                return pa.array(values, mask=values == NONE if name.endswith("_id") else missing)
            return values

        arrow = pa.table({name: convert(name, values) for name, values in columns.items()})
        self.connection.from_arrow(arrow).create(table)

    def put_records(self, table: str, records: Sequence[dict[str, Any]], **columns: type) -> None:
        """Make a small table. Keys that a record lacks are NULL."""
        self.put(
            table,
            **{name: pa.array([row.get(name) for row in records], _TYPES[kind]) for name, kind in columns.items()},
        )


@dataclass(frozen=True)
class Model:
    """A node of the table graph that is written in Python."""

    run: Callable[[Workspace], None]
    needs: tuple[str, ...]
    makes: tuple[str, ...]


def model(*, needs: str, makes: str) -> Callable[[Callable[[Workspace], None]], Model]:
    return lambda run: Model(run, tuple(needs.split()), tuple(makes.split()))


def groups(keys: Array) -> dict[int, Array]:
    """The positions of each distinct key, in their order."""
    if not len(keys):
        return {}
    if keys.min() == keys.max():
        return {int(keys[0]): np.arange(len(keys))}
    order = np.argsort(keys, kind="stable")
    return {int(keys[part[0]]): part for part in np.split(order, np.flatnonzero(np.diff(keys[order])) + 1)}
