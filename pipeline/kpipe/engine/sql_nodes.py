"""Makes a node of each SQL file in queries/. What a file reads is whatever DuckDB's parser finds in it.

Two lines in a file's opening comment bear on how it runs. "Runs in parts." says that each of its rows is about one GPU
or one process. "Is empty without NAME." lets the query be skipped when that table has no rows.
"""

import re
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from kpipe.core import database
from kpipe.core.findings import Finding
from kpipe.engine.context import Context, GraphError
from kpipe.engine.declarations import Node, Table, name_of
from kpipe.store import catalogue
from kpipe.store.parsed import parsed

FINDINGS = Table("_findings", Finding)
_VIEW_ENDING = ".view"  # internal/NAME.view.sql is a view, and any other file there is a stored table
_IN_PARTS = "-- Runs in parts."
_EMPTY_WITHOUT = re.compile(r"^-- Is empty without (\w+)\.$", re.MULTILINE)
# Version 2 stores integers as differences. Letting the writer try larger dictionaries costs a fifth more time.
_PARQUET_OPTIONS = "PARQUET_VERSION V2, DICTIONARY_SIZE_LIMIT 256, WRITE_BLOOM_FILTER false"


def has_input(context: Context, sql: str) -> bool:
    """Say whether a file's query may give any rows."""
    return not any(map(context.is_empty, _EMPTY_WITHOUT.findall(sql)))


def _create(name: str, is_view: bool, sql: str, context: Context) -> None:
    if not has_input(context, sql):
        context.execute(f"CREATE TABLE {name} AS FROM ({sql}\n) LIMIT 0", filling=name)
    elif is_view:
        context.connection.execute(f"CREATE VIEW {name} AS {sql}")
    else:
        context.execute(f"CREATE TABLE {name} AS {sql}", filling=name)


def write_public(table: catalogue.Table, folder: Path, sql: str, context: Context) -> None:
    """Write a public table straight to its Parquet file. Later queries read it from there."""
    path = folder / f"{table.name}.parquet"
    if has_input(context, sql):
        columns = ", ".join(f'"{column.name}"::{column.type} AS "{column.name}"' for column in table.columns)
        rows = f"SELECT {columns} FROM ({table.query}\n)"
    else:
        rows = table.empty_query
    context.execute(f"COPY ({rows}) TO {database.path_literal(path)} ({_PARQUET_OPTIONS})", filling=table.name)
    context.connection.execute(f"CREATE VIEW {table.name} AS FROM {database.parquet(path)}")


def _report(name: str, sql: str, context: Context) -> None:
    """Add a finding for each row. A column `finding` names its entry in the catalogue; by default the file does."""
    for row in database.rows(context.connection, sql) if has_input(context, sql) else ():
        values = dict(row)
        context.report(values.pop("finding", name), **values)


def _collect_findings(context: Context) -> None:
    context.write(FINDINGS, context.findings)


def load(python_nodes: Sequence[Node], tables_folder: Path) -> list[Node]:
    """Return the nodes of all SQL files, and the one that collects the findings of those and of `python_nodes`."""
    working = {file: "_" + file.removesuffix(_VIEW_ENDING) for file in catalogue.sql_files("internal")}
    made = {name_of(resource) for node in python_nodes for resource in node.makes}
    made |= {*working.values(), *catalogue.tables()}

    def node(title: str, file: str, sql: str, run: Callable[[str, Context], None], *makes: str) -> Node:
        found = parsed(file, sql)
        if hidden := made.intersection(found.subqueries):
            raise GraphError(f"a WITH clause in {file}.sql hides the table {hidden.pop()}")
        macros = made.intersection(f"{function}()" for function in found.functions)
        reads = sorted({*found.relations, *macros, *_EMPTY_WITHOUT.findall(sql)})
        return Node(title, partial(run, sql), reads, makes, in_parts=_IN_PARTS in sql.splitlines())

    nodes = []
    for file, sql in catalogue.sql_files("internal").items():
        create = partial(_create, working[file], file.endswith(_VIEW_ENDING))
        nodes.append(node(f"query {working[file]}", file, sql, create, working[file]))
    for name, sql in catalogue.sql_files("tables").items():
        nodes.append(
            node(f"table {name}", name, sql, partial(write_public, catalogue.table(name), tables_folder), name)
        )
    finders = [
        node(f"finding {name}", name, sql, partial(_report, name))
        for name, sql in catalogue.sql_files("findings").items()
    ]
    reporters = [node.name for node in (*python_nodes, *finders)]
    return [*nodes, *finders, Node("findings", _collect_findings, [], [FINDINGS], reporters)]
