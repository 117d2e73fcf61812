"""The public tables, as the files in queries/ define them.

Each file has a comment that says what a row is, a CREATE TABLE with a comment on every column, and an INSERT.
"""

import re
from dataclasses import dataclass
from functools import cache
from importlib.resources import files

from kpipe.errors import KpipeError


@dataclass(frozen=True)
class Column:
    name: str
    type: str
    meaning: str

    @property
    def is_run_id(self) -> bool:
        """Whether it is an id that means something only within its run."""
        return self.name.endswith("_id") and self.name != "kernel_id"


@dataclass(frozen=True)
class Table:
    name: str
    meaning: str
    columns: list[Column]
    query: str


def sql_files(folder: str = "") -> dict[str, str]:
    root = files("kpipe.queries")
    entries = sorted((root / folder if folder else root).iterdir(), key=lambda entry: entry.name)
    return {entry.name[:-4]: entry.read_text("utf-8") for entry in entries if entry.name.endswith(".sql")}


def leading_comment(text: str) -> str:
    lines = re.match(r"(?:--.*\n)*", text)
    return " ".join(line[2:].strip() for line in (lines[0] if lines else "").splitlines())


@cache
def tables() -> dict[str, Table]:
    found = {}
    for name, text in sql_files().items():
        if parts := re.search(rf"CREATE TABLE {name} \((.*?)\n\);\s*INSERT INTO {name} BY NAME\n(.*);\s*$", text, re.S):
            lines = re.findall(r"^ +(\w+) (\w+),? *(?:-- (.*))?$", parts[1], re.MULTILINE)
            found[name] = Table(name, leading_comment(text), [Column(*line) for line in lines], parts[2])
    return found


def table(name: str) -> Table:
    if name not in tables():
        raise KpipeError(f"there is no table {name!r}. The tables are {', '.join(tables())}.")
    return tables()[name]


def recipe(name: str) -> str:
    recipes = sql_files("recipes")
    if name not in recipes:
        raise KpipeError(f"there is no recipe {name!r}. The recipes are {', '.join(recipes)}.")
    return recipes[name]
