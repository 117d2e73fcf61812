"""What every model works on: one DuckDB connection, the inputs' facts, the options, and the findings so far.

Working tables begin with an underscore. Activities and ranges are numbered from 0 without holes, so a model can
treat an id as an index. What a model finds out about every activity goes into `each`, and from there into _events.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from kpipe.database import Connection
from kpipe.errors import Finding
from kpipe.models.per_activity import NONE as NONE
from kpipe.models.per_activity import Array as Array
from kpipe.models.per_activity import PerActivity, to_arrow
from kpipe.options import Options
from kpipe.readers.facts import Facts

if TYPE_CHECKING:
    from kpipe.models.counters import Work

MADE_NS = "coalesce(call_ns, start_ns)"  # when an activity was asked for, as well as the trace tells
KERNEL_ID = f"coalesce(kernel_id, {NONE})"
DURATION_NS = "end_ns - start_ns"
_TYPES = {int: pa.int64(), float: pa.float64(), str: pa.string(), bool: pa.bool_()}


@dataclass
class Workspace:
    connection: Connection
    sources: list[Facts]
    options: Options
    each: PerActivity
    findings: list[Finding]
    works: list["Work"]  # the distinct amounts of work that launches do

    @classmethod
    def of(cls, connection: Connection, sources: list[Facts], options: Options, scratch: Path) -> "Workspace":
        each = PerActivity(connection, scratch, sum(facts.rows("activities") for facts in sources))
        return cls(connection, sources, options, each, [], [])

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
        arrays = {
            name: to_arrow(name, each) if isinstance(each, np.ndarray) else each for name, each in columns.items()
        }
        self.connection.from_arrow(pa.table(arrays)).create(table)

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
    lowest, highest = int(keys.min()), int(keys.max())
    if lowest == highest:
        return {lowest: np.arange(len(keys))}
    narrow = (keys - lowest).astype(np.uint16) if highest - lowest < 2**16 else keys  # these get a radix sort
    order = np.argsort(narrow, kind="stable")
    return {int(keys[part[0]]): part for part in np.split(order, np.flatnonzero(np.diff(narrow[order])) + 1)}


def numbered(values: Array) -> tuple[Array, Array]:
    """The distinct values in order, and each value's place among them. Hashing is faster than np.unique's sort."""
    encoded = pa.array(values).dictionary_encode()
    distinct = encoded.dictionary.to_numpy()
    order = np.argsort(distinct)
    return distinct[order], np.argsort(order).astype(np.int32)[encoded.indices.to_numpy()]
