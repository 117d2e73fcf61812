import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option

from kpipe.cli import shared
from kpipe.errors import KpipeError


def sql(
    arguments: Annotated[list[str], Argument(metavar="RUN... QUERY", help="Run folders, then DuckDB SQL.")],
    file: Annotated[
        Path | None, Option("--file", "-f", metavar="FILE.sql", help="Read the query from here; - is stdin.")
    ] = None,
    recipe: Annotated[
        str | None, Option(metavar="NAME", help="Run a ready-made query; `kpipe tables` lists them.")
    ] = None,
    form: shared.ResultFormat = shared.Format.table,
) -> None:
    """Query one run or several.

    With several, each table is their union, with a `run` column.

    Example: kpipe sql reports/train "select label, energy_j from energy order by 2 desc"
    """
    from kpipe.store import run, schema
    from kpipe.views import results

    if file and recipe:
        raise BadParameter("give --file or --recipe, not both")
    if recipe:
        query = schema.recipe(recipe)
    elif file:
        content = sys.stdin.buffer.read() if str(file) == "-" else file.read_bytes()
        query = content.decode("utf-16" if content[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig", "replace")
    elif len(arguments) > 1:
        query = arguments.pop().encode(errors="replace").decode()
    else:
        raise BadParameter("give a run folder and then a query, --file or --recipe")
    with run.querying([run.open(path) for path in arguments], query) as connection:
        if not connection.extract_statements(query):
            raise KpipeError("the query is empty")
        results.write(connection.execute(query), form)
