"""The command `kpipe sql`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option

from kpipe import api
from kpipe.cli import shared
from kpipe.core.text import decode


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

    With several, each table is their union, with a `run` column. A recipe answers for each run.

    Example: kpipe sql reports/train "select label, energy_j from energy order by 2 desc"
    """
    from kpipe.reporting.terminal import results
    from kpipe.store import catalogue

    if file and recipe:
        raise BadParameter("give --file or --recipe, not both")
    if recipe:
        query = catalogue.recipe(recipe)
    elif file:
        query = decode(shared.read_file_or_stdin(file))
    elif len(arguments) > 1:
        query = arguments.pop()
    else:
        raise BadParameter("give a run folder and then a query, --file or --recipe")
    results.show_query([api.open(path) for path in arguments], query, form, each_run=bool(recipe))
