"""Keeps a user's SQL from writing into a run. It may write anywhere else.

DuckDB can forbid files altogether, but cannot allow reading a folder and forbid writing to it. So the targets of
statements that write are taken from DuckDB's own tokens. This guards against accidents, and is no sandbox.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from pathlib import Path

import duckdb

from kpipe.core.database import Connection
from kpipe.core.errors import KpipeError
from kpipe.store import folder
from kpipe.store.opened import OpenedRun

Parameters = Sequence[object] | Mapping[str, object]

# For each kind of statement that can write a file: the words after which its target stands.
_BEFORE_TARGET = {
    duckdb.StatementType.COPY: {"TO"},
    duckdb.StatementType.EXPORT: {"DATABASE", "TO"},
    duckdb.StatementType.ATTACH: {"ATTACH", "DATABASE", "EXISTS", "REPLACE"},
    duckdb.StatementType.SET: {"=", "TO"},
    duckdb.StatementType.PRAGMA: {"=", "("},
    duckdb.StatementType.EXPLAIN: {"TO"},
    duckdb.StatementType.PREPARE: {"TO"},
}


def _words(statement: str) -> list[str]:
    text = statement.encode()
    starts = [position for position, _ in duckdb.tokenize(statement)]
    return [text[first:last].decode(errors="replace").strip() for first, last in pairwise([*starts, len(text)])]


def _targets(statement: duckdb.Statement, parameters: Parameters) -> Iterator[str]:
    for before, word in pairwise(_words(statement.query)):
        if before.upper() not in _BEFORE_TARGET.get(statement.type, ()):
            continue
        if word[:1] in ("?", "$"):
            yield from map(str, parameters.values() if isinstance(parameters, Mapping) else parameters)
        elif word == "(" and before.upper() == "TO":
            raise KpipeError("write the file's name after TO as plain text, so that it can be kept out of the run")
        elif word[:1] in ("'", '"'):
            yield word[1 : word.rfind(word[0])].replace(word[0] * 2, word[0])


def check(connection: Connection, query: str, parameters: Parameters, runs: Sequence[OpenedRun]) -> None:
    """Refuse a query that would write to a run's stored data, or to a folder that holds one of these runs."""
    for statement in connection.extract_statements(query):
        for target in filter(None, _targets(statement, parameters)):
            path = Path(target.removeprefix("file://")).expanduser().resolve()
            holds_run = folder.is_run(path) or any(run.folder.resolve().is_relative_to(path) for run in runs)
            if holds_run or folder.run_storing(path):
                raise KpipeError(f"a query cannot write into a run, and {target} holds or is part of one")
