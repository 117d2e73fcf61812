"""What DuckDB's parser says of the SQL files. Asking it takes half a second, so the answers come with kpipe.

docs/generate.py writes queries/parsed.json. A file that has changed since then is parsed when it is needed.
"""

import zlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache
from importlib.resources import files

import duckdb
import msgspec

from kpipe.core import database, sql_parsing


@dataclass(frozen=True)
class Parsed:
    """A file that holds one SELECT, perhaps after a CREATE TABLE. `query_from` is where the SELECT begins."""

    query_from: int
    relations: list[str]
    subqueries: list[str]
    functions: list[str]
    types: dict[str, str] = field(default_factory=dict)  # of the columns of that table


def _key(sql: str) -> str:
    return f"{zlib.crc32(sql.encode()):08x}"


def _parse(name: str, sql: str) -> Parsed:
    with database.connect() as connection:
        *before, last = connection.extract_statements(sql)
        found = sql_parsing.references(connection, last.query)
        if found is None or [each.type for each in before] not in ([], [duckdb.StatementType.CREATE]):
            raise ValueError(f"{name}.sql must hold one SELECT, with nothing before it but a CREATE TABLE")
        types = {}
        for definition in before:
            empty = connection.execute(definition.query).table(name)
            types = dict(zip(empty.columns, map(str, empty.types), strict=True))
    names = map(sorted, (found.relations, found.subqueries, found.functions))
    return Parsed(sql.rindex(last.query.strip()), next(names), next(names), next(names), types)


@cache
def _stored() -> dict[str, Parsed]:
    return msgspec.json.decode((files("kpipe.queries") / "parsed.json").read_bytes(), type=dict[str, Parsed])


@cache
def parsed(name: str, sql: str) -> Parsed:
    """Return what the file with this name and text holds."""
    return _stored().get(_key(sql)) or _parse(name, sql)


def as_json(named_files: Iterable[tuple[str, str]]) -> str:
    """Return the content of parsed.json, with a line for each file."""
    lines = (f'"{_key(sql)}": {msgspec.json.encode(parsed(name, sql)).decode()}' for name, sql in named_files)
    return "{\n" + ",\n".join(lines) + "\n}\n"
