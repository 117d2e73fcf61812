"""What a node works with: the run's options, DuckDB, the per-activity columns, and a place for findings.

Every access is checked against the node's declaration, so the graph cannot drift from what the code really does.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from kpipe.core import database, sql_parsing
from kpipe.core.arrays import NONE, Array, with_nulls
from kpipe.core.errors import CutError
from kpipe.core.findings import Finding, finding
from kpipe.core.options import Options
from kpipe.engine.columns import ColumnStore
from kpipe.engine.declarations import Column, Node, Resource, Table, name_of
from kpipe.facts.model import Facts

R = TypeVar("R")

# Whether the queries of Python nodes are parsed, to see that they read only what is declared. The tests turn this on.
CHECKS_QUERIES = False
_RELATIONS: dict[str, set[str]] = {}  # by query


class GraphError(Exception):
    """The graph's declarations are wrong. This is a mistake in kpipe's code, and never one in the user's input."""


@dataclass
class Workspace:
    """What all the nodes of one analysis share."""

    connection: database.Connection
    inputs: Sequence[Facts]
    options: Options
    scratch: Path
    findings: list[Finding] = field(default_factory=list)
    seconds: dict[str, float] = field(default_factory=dict)  # that each node took
    empty: set[str] = field(default_factory=set)  # the tables that are known to have no rows
    macros: dict[str, str] = field(default_factory=dict)  # the statement that made each
    is_part: bool = False  # whether other parts of the job are analysed elsewhere
    refusals: dict[str, CutError] = field(default_factory=dict)  # the cuts that select nothing in this part

    def __post_init__(self) -> None:
        at_most = sum(facts.count("activities") for facts in self.inputs)
        self.columns = ColumnStore(self.connection, self.scratch, at_most)


def to_arrow(name: str, values: Array) -> pa.Array:
    """Convert an array for SQL. NaN becomes NULL, and so does NONE in a column whose name ends in _id."""
    if name.endswith("_id"):
        return with_nulls(values, values == NONE)
    if values.dtype.kind == "f":
        return with_nulls(values, np.isnan(values))
    return pa.array(values)


class Context:
    """One node's view of the workspace. `connection` is its own, so that nodes can run side by side."""

    def __init__(self, workspace: Workspace, node: Node, connection: database.Connection) -> None:
        self._workspace = workspace
        self.options, self.inputs, self.findings = workspace.options, workspace.inputs, workspace.findings
        self.scratch, self.is_part = workspace.scratch, workspace.is_part
        self.connection = connection
        self._node = node
        self._writable = {name_of(resource) for resource in node.makes}
        self._readable = self._writable | {name_of(resource) for resource in node.reads}
        self._rows: dict[str, list[Any]] = {}

    def _require(self, resource: Resource, declared: set[str], verb: str) -> None:
        if name_of(resource) not in declared:
            raise GraphError(f"the node {self._node.name!r} {verb} {name_of(resource)}, which it does not declare")

    def report(self, name: str, **values: Any) -> None:
        """Add the finding that the catalogue declares under this name."""
        self.findings.append(finding(name, **values))

    def refuse(self, cut: str, error: CutError) -> None:
        """Raise the error for a cut that selects nothing. In a part it is only noted, as another may have a match."""
        if not self.is_part:
            raise error
        self._workspace.refusals[cut] = error

    # Per-activity columns

    @property
    def activity_count(self) -> int:
        """The number of activities, which is the length of every column."""
        return self._workspace.columns.length

    def column(self, column: Column, picked: Array | slice = slice(None)) -> Array:
        """Return a column's values for all activities, or for those picked. The array may be read-only."""
        self._require(column, self._readable, "reads")
        return self._workspace.columns.get(column, picked)

    def put_column(self, column: Column, values: Array) -> None:
        """Store a column that this node makes."""
        self._require(column, self._writable, "makes")
        self._workspace.columns.put(column, values)

    def all_columns(self) -> ColumnStore:
        """Return the store of all columns, for the node that reads them last."""
        return self._workspace.columns

    # Tables

    def _checked(self, query: str) -> str:
        if CHECKS_QUERIES:
            if query not in _RELATIONS:
                found = sql_parsing.references(self.connection, query)
                _RELATIONS[query] = found.relations if found else {"something that is no SELECT"}
            for relation in _RELATIONS[query]:
                self._require(relation, self._readable, "reads")
        return query

    def is_empty(self, *tables: Resource) -> bool:
        """Say whether all of these tables are known to have no rows."""
        for table in tables:
            self._require(table, self._readable, "reads")
        return self._workspace.empty.issuperset(map(name_of, tables))

    def _note_rows(self, name: str, has_rows: object) -> None:
        self._require(name, self._writable, "makes")
        (self._workspace.empty.discard if has_rows else self._workspace.empty.add)(name)

    def execute(self, statement: str, filling: str) -> None:
        """Run a statement that fills a table and says how many rows it wrote."""
        self._note_rows(filling, self.connection.execute(statement).fetchall()[0][0])

    def tuples(self, query: str) -> list[Any]:
        """Run a query and return its rows as tuples."""
        return self.connection.execute(self._checked(query)).fetchall()

    def value(self, query: str) -> Any:
        """Run a query that gives one value, and return that."""
        ((value,),) = self.tuples(query)
        return value

    def arrays(self, query: str) -> list[Array]:
        """Run a query that gives no NULL, and return its columns."""
        result = self.connection.execute(self._checked(query)).fetchnumpy()
        return [np.asarray(column) for column in result.values()]

    def read(self, table: Table[R]) -> list[R]:
        """Return the rows of a small table, in the order in which they were written. A node fetches them once."""
        self._require(table, self._readable, "reads")
        if table.name not in self._rows:
            self._rows[table.name] = [] if self.is_empty(table) else table.rows(self.connection)
        return self._rows[table.name]

    def write(self, table: Table[R], rows: Sequence[R]) -> None:
        """Make a small table from its rows."""
        self._create(table, table.arrow(rows))

    def write_arrow(self, table: Table[Any], pieces: Sequence[pa.Table]) -> None:
        """Make a table from pieces that have its columns."""
        self._create(table, pa.concat_tables([table.arrow([]), *(each.select(table.schema.names) for each in pieces)]))

    def write_arrays(self, table: Table[Any], **columns: Array | pa.Array) -> None:
        """Make a large table from an array for each of its columns."""
        if list(columns) != table.schema.names:
            raise GraphError(f"{table.name} has the columns {table.schema.names}, not {list(columns)}")
        arrays = [to_arrow(name, each) if isinstance(each, np.ndarray) else each for name, each in columns.items()]
        self._create(table, pa.table(arrays, names=table.schema.names).cast(table.schema))

    def _create(self, table: Table[Any], rows: pa.Table) -> None:
        self._note_rows(table.name, len(rows))
        self.connection.from_arrow(rows).create(table.name)

    def create_table(self, name: str, query: str) -> None:
        """Make a table from a query, or replace one that this node made earlier."""
        self.execute(f"CREATE OR REPLACE TABLE {name} AS {self._checked(query)}", filling=name)

    def create_view(self, name: str, query: str, may_have_rows: object = True) -> None:
        """Make a view from a query."""
        self._note_rows(name, may_have_rows)
        self.connection.execute(f"CREATE VIEW {name} AS {self._checked(query)}")

    def create_macro(self, signature: str, expression: object) -> None:
        """Make a macro such as rank_of(process), which the node declares as rank_of()."""
        name = signature.partition("(")[0] + "()"
        self._require(name, self._writable, "makes")
        self._workspace.macros[name] = f"CREATE MACRO {signature} AS {expression}"
        self.connection.execute(self._workspace.macros[name])
