"""Divides the graph into three stages, so that each part of a large job can be analysed somewhere else.

A stage leaves Parquet files of what later ones read. The last stage sees a table of the parts as one, with each part's
ids moved up past those of the parts before it.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from graphlib import TopologicalSorter
from itertools import accumulate
from pathlib import Path

from kpipe.core import database
from kpipe.engine import graph, sql_nodes
from kpipe.engine.context import Context, GraphError
from kpipe.engine.declarations import Node, Stage, name_of
from kpipe.store import catalogue, ids

ID_COUNTS = "_id_counts"  # one row, which says for each kind of id how many a part has used


@dataclass(frozen=True)
class StoredTable:
    """A table in a Parquet file. Parquet has no ENUM and no HUGEINT, so the columns' types are kept beside it."""

    path: Path
    types: dict[str, str]


@dataclass
class Stored:
    """What a stage leaves for later ones."""

    tables: dict[str, StoredTable] = field(default_factory=dict)
    macros: dict[str, str] = field(default_factory=dict)  # the statement that makes each
    id_counts: dict[str, int] = field(default_factory=dict)


def divide(nodes: Sequence[Node]) -> dict[Stage, list[Node]]:
    """Give each node its stage. One that has not asked to run in parts sees the whole job, before them or after."""
    waits_for, by_name = graph.dependencies(nodes), {node.name: node for node in nodes}
    stage_of: dict[str, Stage] = {}
    for name in TopologicalSorter(waits_for).static_order():
        latest = max((stage_of[each] for each in waits_for[name]), default=Stage.BEFORE)
        if not by_name[name].runs_in_parts:
            stage_of[name] = Stage.BEFORE if latest is Stage.BEFORE else Stage.AFTER
        elif latest is Stage.AFTER:
            raise GraphError(f"the node {name!r} cannot run in parts, since it reads something of the whole job")
        else:
            stage_of[name] = Stage.PART
    return {
        stage: [
            replace(node, after=[name for name in node.after if stage_of[name] == stage])
            for node in nodes
            if stage_of[node.name] == stage
        ]
        for stage in Stage
    }


def _read_by(nodes: Iterable[Node]) -> set[str]:
    return {name_of(resource) for node in nodes for resource in node.reads}


def _select(name: str, parts: Sequence[Stored]) -> str:
    """Return a query for a table that these parts have stored, in their order."""
    types, select_list = parts[0].tables[name].types, []
    for column, kind in types.items():
        value = f'"{column}"::{kind}'
        if parts[0].id_counts and (counted := ids.counted_by_part(name, column)):
            offsets = list(accumulate((part.id_counts[counted] for part in parts[:-1]), initial=0))
            value += f" + ({offsets}::BIGINT[])[file_index::BIGINT + 1]"
        select_list.append(f'{value} AS "{column}"')
    files = ", ".join(database.path_literal(part.tables[name].path) for part in parts)
    return f"SELECT {', '.join(select_list)} FROM read_parquet([{files}], hive_partitioning = false)"


def _execute(statement: str, context: Context) -> None:
    context.connection.execute(statement)


def _opening(name: str, parts: Sequence[Stored]) -> Node:
    statement = parts[0].macros.get(name) or f"CREATE VIEW {name} AS {_select(name, parts)}"
    return Node(f"opening {name}", partial(_execute, statement), [], [name])


def _joining(table: catalogue.Table, parts: Sequence[Stored], folder: Path) -> Node:
    joined = replace(table, query=f"{_select(table.name, parts)} {table.order_by}")
    return Node(f"joining {table.name}", partial(sql_nodes.write_public, joined, folder, ""), [], [table.name])


def _store(name: str, folder: Path, stored: Stored, context: Context) -> None:
    rows, path = context.connection.sql(f"FROM {name}"), folder / f"{name}.parquet"
    if name not in catalogue.tables():  # a public table is in its file already
        context.connection.execute(f"COPY (FROM {name}) TO {database.path_literal(path)}")
    stored.tables[name] = StoredTable(path, dict(zip(rows.columns, map(str, rows.types), strict=True)))
    if name == ID_COUNTS:
        stored.id_counts.update(database.rows(context.connection, f"FROM {name}")[0])


def nodes_of(
    stage: Stage, nodes: Sequence[Node], before: Stored, parts: Sequence[Stored], folder: Path, stored: Stored
) -> list[Node]:
    """Return a stage's graph. It opens what the first stage and the parts have left, and leaves its own in `stored`."""
    stages = divide(nodes)
    own, public = stages[stage], catalogue.tables()
    made, read = graph.makers(own).keys(), _read_by(own)
    added = [_opening(name, [before]) for name in sorted(read & {*before.tables, *before.macros})]
    for name in parts[0].tables if parts else ():
        added.append(_joining(public[name], parts, folder) if name in public else _opening(name, parts))

    wanted_later = _read_by(node for later in Stage if later > stage for node in stages[later]) | {ID_COUNTS}
    for name in sorted(made & (wanted_later | public.keys())):
        if not name.endswith("()"):
            added.append(Node(f"storing {name}", partial(_store, name, folder, stored), [name], []))
    return [*own, *added]
