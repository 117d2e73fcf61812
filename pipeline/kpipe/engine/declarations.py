"""What a node of the analysis graph declares: the tables and per-activity columns that it reads and makes.

Activities (kernels, transfers and graphs) are numbered from 0 without holes, so a fact about each of them is a NumPy
array indexed by activity_id. Such an array is a Column. Anything else that nodes exchange is a table in DuckDB.
"""

import dataclasses
import types
import typing
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from operator import attrgetter
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import pyarrow as pa

from kpipe.core.database import Connection

if TYPE_CHECKING:
    from kpipe.engine.context import Context

R = TypeVar("R")

ACTIVITIES = "_activities"  # the table from which columns with `sql` are computed
_ARROW_TYPES = {int: pa.int64(), float: pa.float64(), str: pa.string(), bool: pa.bool_()}


@dataclass(frozen=True)
class Column:
    """An array with an entry for each activity.

    A column that a node makes becomes a column of `_events`. There NaN is NULL, and so is NONE if the name ends in
    _id. A column with `sql` is made by no node: it is computed from `_activities` when it is first read.
    """

    name: str
    dtype: type[Any]  # a NumPy scalar type
    meaning: str
    sql: str | None = None  # must give no NULL
    members: type[IntEnum] | None = None  # for an enumeration, which SQL sees by its members' names in lower case


def _arrow_type(annotation: Any) -> pa.DataType:
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (types.UnionType, typing.Union):
        (annotation,) = (each for each in arguments if each is not types.NoneType)
        return _arrow_type(annotation)
    if origin is typing.Literal:
        return pa.string()
    if origin in (list, Sequence):
        return pa.list_(_arrow_type(arguments[0]))
    if origin is dict:
        return pa.map_(_arrow_type(arguments[0]), _arrow_type(arguments[1]))
    if annotation not in _ARROW_TYPES:
        raise TypeError(f"a table cannot have a column of type {annotation!r}")
    return _ARROW_TYPES[annotation]


@dataclass(frozen=True)
class Table(Generic[R]):
    """A working table that Python makes. Its columns are the fields of the dataclass `row`."""

    name: str
    row: type[R]

    @cached_property
    def schema(self) -> pa.Schema:
        hints = typing.get_type_hints(self.row)
        fields = dataclasses.fields(typing.cast(Any, self.row))
        return pa.schema([(field.name, _arrow_type(hints[field.name])) for field in fields])

    def arrow(self, rows: Sequence[R]) -> pa.Table:
        """Convert rows to Arrow."""
        return pa.table({name: list(map(attrgetter(name), rows)) for name in self.schema.names}, self.schema)

    def rows(self, connection: Connection) -> list[R]:
        """Return its rows, in the order in which they were written."""
        return [self.row(*values) for values in connection.execute(f"FROM {self.name}").fetchall()]


# A plain name stands for a table or view that SQL makes, or, with () after it, for a macro.
Resource = Column | Table[Any] | str


def name_of(resource: Resource) -> str:
    """Return the name under which the graph knows a resource. A column's cannot be taken for a table's."""
    if isinstance(resource, Column):
        return ACTIVITIES if resource.sql else f"column {resource.name}"
    return resource if isinstance(resource, str) else resource.name


class Stage(IntEnum):
    """When a node runs, if a job is so large that it is analysed in parts of a few ranks each."""

    BEFORE = 0  # once, on the inputs' descriptions
    PART = 1  # for each part, on its events
    AFTER = 2  # once, on what the parts have summed up


@dataclass(frozen=True)
class Node:
    """One step of an analysis. It runs after the nodes that make what it reads, and can touch nothing else."""

    name: str  # for progress and for the manifest's timings
    run: Callable[["Context"], None]
    reads: Sequence[Resource]
    makes: Sequence[Resource]
    after: Sequence[str] = ()  # nodes that must have finished, although it reads nothing of theirs
    in_parts: bool = False  # whether each row that it makes or reports is about one GPU or one process

    @property
    def runs_in_parts(self) -> bool:
        """Whether it may see a large job one part at a time. Columns exist only there."""
        return self.in_parts or any(isinstance(resource, Column) for resource in (*self.reads, *self.makes))


def node(
    name: str, *, reads: Sequence[Resource], makes: Sequence[Resource], in_parts: bool = False
) -> Callable[[Callable[["Context"], None]], Node]:
    """Turn a function of the context into a node."""
    return lambda run: Node(name, run, reads, makes, in_parts=in_parts)
