"""The SQL files in queries/, and the public tables that they define.

A public table's file has a comment that says what a row is, a CREATE TABLE with a comment on every column, and the
SELECT that gives its rows. DuckDB reads both statements; only the comments are read here.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from importlib.resources.abc import Traversable
from itertools import takewhile

from kpipe.core.errors import KpipeError
from kpipe.store.parsed import parsed


@dataclass(frozen=True)
class Column:
    """A column of a public table."""

    name: str
    type: str
    meaning: str


@dataclass(frozen=True)
class Table:
    """A public table, and the query that fills it."""

    name: str
    meaning: str
    columns: list[Column]
    query: str

    @property
    def empty_query(self) -> str:
        """A query with its columns and no rows."""
        return "SELECT " + ", ".join(f'NULL::{each.type} AS "{each.name}"' for each in self.columns) + " LIMIT 0"

    @property
    def order_by(self) -> str:
        """The clause that ends the query and orders its rows, if there is one. It names only public columns."""
        found = re.search(r"ORDER BY [^()]*$", self.query)
        return found[0] if found else ""


def _walk(folder: Traversable) -> Iterator[Traversable]:
    for entry in folder.iterdir():
        if entry.is_dir():
            yield from _walk(entry)
        elif entry.name.endswith(".sql"):
            yield entry


@cache
def sql_files(folder: str) -> dict[str, str]:
    """Return the text of each SQL file at any depth in a folder of queries/, by its name without the ending."""
    found: dict[str, str] = {}
    for entry in sorted(_walk(files("kpipe.queries") / folder), key=lambda entry: entry.name):
        name = entry.name.removesuffix(".sql")
        if name in found:
            raise ValueError(f"queries/{folder} has two files called {entry.name}")
        found[name] = entry.read_text("utf-8")
    return found


def macros() -> str:
    """Return the statements that define the macros which several queries share."""
    return (files("kpipe.queries") / "macros.sql").read_text("utf-8")


def leading_comment(sql: str) -> str:
    """Return the first paragraph of the comment that opens a file, as one line."""
    lines = takewhile(lambda line: line.startswith("-- "), sql.splitlines())
    return " ".join(line.removeprefix("--").strip() for line in lines)


def parse_table(name: str, sql: str) -> Table:
    """Read the file of one public table. An unknown type, or a column without a comment, is an error."""
    found, comments = parsed(name, sql), {}
    for line in sql[: found.query_from].splitlines():
        code, _, comment = line.partition("-- ")
        if code.strip() and comment:
            comments[code.split()[0].strip('"')] = comment.strip()
    if not found.types:
        raise ValueError(f"{name}.sql must begin with a CREATE TABLE")
    if undescribed := found.types.keys() - comments.keys():
        raise ValueError(f"{name}.sql does not say what {', '.join(sorted(undescribed))} means")
    columns = [Column(each, kind, comments[each]) for each, kind in found.types.items()]
    return Table(name, leading_comment(sql), columns, sql[found.query_from :].strip().removesuffix(";"))


@cache
def tables() -> dict[str, Table]:
    """Return the public tables by name."""
    return {name: parse_table(name, sql) for name, sql in sql_files("tables").items()}


def table(name: str) -> Table:
    """Return the public table that the user named."""
    if name not in tables():
        raise KpipeError(f"there is no table {name!r}. The tables are {', '.join(tables())}.")
    return tables()[name]


@cache
def answers() -> dict[str, str]:
    """Return the views over the public tables that the screen, the page and `diff` show, by their name in SQL."""
    return {f"_{name}": sql for name, sql in sql_files("answers").items()}


def recipes() -> dict[str, str]:
    """Return the ready-made queries for users, by name."""
    return sql_files("recipes")


def recipe(name: str) -> str:
    """Return the recipe that the user named."""
    if name not in recipes():
        raise KpipeError(f"there is no recipe {name!r}. The recipes are {', '.join(recipes())}.")
    return recipes()[name]
