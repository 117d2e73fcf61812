"""What the tables and their columns mean, for `kpipe tables` and the docs."""

import textwrap

from kpipe import database
from kpipe.store import schema
from kpipe.views import results, terminal


def as_markdown(table: schema.Table) -> str:
    rows = "".join(f"| `{column.name}` | {column.type.lower()} | {column.meaning} |\n" for column in table.columns)
    return f"## {table.name}\n\n{table.meaning}\n\n| Column | Type | Meaning |\n|---|---|---|\n{rows}"


def show_tables(tables: list[schema.Table], form: str, with_recipes: bool) -> None:
    if form == "markdown":
        print(*map(as_markdown, tables), sep="\n", end="")
        return
    if form != "table":
        rows = [(table.name, column.name, column.type, column.meaning) for table in tables for column in table.columns]
        query = 'SELECT unnest(?) AS "table", unnest(?) AS "column", unnest(?) AS type, unnest(?) AS meaning'
        with database.connect() as connection:
            results.write(connection.execute(query, list(map(list, zip(*rows, strict=True)))), form)
        return
    out = terminal.console()

    def entry(name: str, meaning: str) -> None:
        print(textwrap.fill(meaning, max(70, out.width), initial_indent=f"  {name:<32}", subsequent_indent=" " * 34))

    for table in tables:
        out.print(f"{table.name}: {table.meaning}", style="bold")
        for column in table.columns:
            entry(f"{column.name} {column.type.lower()}", column.meaning)
        print()
    if with_recipes:
        out.print("Recipes, for `kpipe sql RUN --recipe NAME`", style="bold")
        for name, text in schema.sql_files("recipes").items():
            entry(name, schema.leading_comment(text))
