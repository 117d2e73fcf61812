"""Makes a node of each SQL file in queries/. What a file reads is whatever DuckDB's parser finds in it."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path

from kpipe.core import database, sql_parsing
from kpipe.core.findings import Finding
from kpipe.engine.context import Context, GraphError
from kpipe.engine.declarations import Node, Table, name_of
from kpipe.store import catalogue

FINDINGS = Table("_findings", Finding)
_VIEW_ENDING = ".view"  # internal/NAME.view.sql is a view, and any other file there is a stored table
_IN_PARTS = "-- Runs in parts."  # in a file whose rows are each about one GPU or one process
# Version 2 stores integers as differences. Letting the writer try larger dictionaries costs a fifth more time.
_PARQUET_OPTIONS = "PARQUET_VERSION V2, DICTIONARY_SIZE_LIMIT 256, WRITE_BLOOM_FILTER false"


def _create(kind: str, name: str, query: str, context: Context) -> None:
    context.connection.execute(f"CREATE {kind} {name} AS {query}")


def write_public(table: catalogue.Table, folder: Path, context: Context) -> None:
    """Write a public table straight to its Parquet file. Later queries read it from there."""
    path = folder / f"{table.name}.parquet"
    columns = ", ".join(f'"{column.name}"::{column.type} AS "{column.name}"' for column in table.columns)
    target = f"{database.path_literal(path)} ({_PARQUET_OPTIONS})"
    context.connection.execute(f"COPY (SELECT {columns} FROM ({table.query}\n)) TO {target}")
    context.connection.execute(f"CREATE VIEW {table.name} AS FROM {database.parquet(path)}")


def _report(name: str, query: str, context: Context) -> None:
    """Add a finding for each row. A column `finding` names its entry in the catalogue; by default the file does."""
    for row in database.rows(context.connection, query):
        values = dict(row)
        context.report(values.pop("finding", name), **values)


def _collect_findings(context: Context) -> None:
    context.write(FINDINGS, context.workspace.findings)


@cache
def parse_files() -> dict[str, sql_parsing.References]:
    """Return what the query of each file refers to, by the query. This takes a while, and is done once."""
    files = {name: table.query for name, table in catalogue.tables().items()}.items()
    parsed = {}
    with database.connect() as connection:
        for name, query in *files, *catalogue.sql_files("internal").items(), *catalogue.sql_files("findings").items():
            found = sql_parsing.references(connection, query)
            if found is None:
                connection.extract_statements(query)  # raises DuckDB's own error, if that is the cause
                raise GraphError(f"the file of {name} must hold one SELECT")
            parsed[query] = found
    return parsed


def _reads(name: str, query: str, made: set[str]) -> list[str]:
    found = parse_files()[query]
    if hidden := found.subqueries & made:
        raise GraphError(f"a WITH clause in the file of {name} hides the table {hidden.pop()}")
    macros = {f"{function}()" for function in found.functions} & made
    return sorted(found.relations | macros)


def load(python_nodes: Sequence[Node], tables_folder: Path) -> list[Node]:
    """Return the nodes of all SQL files, and the one that collects the findings of those and of `python_nodes`."""
    working = {}
    for file, query in catalogue.sql_files("internal").items():
        working["_" + file.removesuffix(_VIEW_ENDING)] = ("VIEW" if file.endswith(_VIEW_ENDING) else "TABLE", query)
    made_in_python = {name_of(resource) for node in python_nodes for resource in node.makes}
    made = made_in_python | working.keys() | catalogue.tables().keys()

    def node(title: str, run: Callable[[Context], None], query: str, makes: list[str], file: str) -> Node:
        return Node(title, run, _reads(title, query, made), makes, in_parts=_IN_PARTS in file.splitlines())

    nodes = []
    for name, (kind, query) in working.items():
        nodes.append(node(f"query {name}", partial(_create, kind, name, query), query, [name], query))
    for name, table in catalogue.tables().items():
        write = partial(write_public, table, tables_folder)
        nodes.append(node(f"table {name}", write, table.query, [name], catalogue.sql_files("tables")[name]))
    finders = [
        node(f"finding {name}", partial(_report, name, query), query, [], query)
        for name, query in catalogue.sql_files("findings").items()
    ]
    reporters = [node.name for node in (*python_nodes, *finders)]
    return [*nodes, *finders, Node("findings", _collect_findings, [], [FINDINGS], reporters)]
