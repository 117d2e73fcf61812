from typing import Annotated

from typer import Argument

from kpipe.cli import shared


def show(
    path: shared.RunFolder,
    table: Annotated[str | None, Argument(metavar="[TABLE]", help="A table to print in its place.")] = None,
    form: shared.ResultFormat = shared.Format.table,
) -> None:
    """Print a run's summary screen, or one table.

    Example: kpipe show reports/train findings
    """
    from kpipe.store import run, schema
    from kpipe.views import results, screen

    opened = run.open(path)
    if table is None and form == shared.Format.table:
        screen.show(opened)
        return
    with run.querying([opened]) as connection:
        results.write(connection.execute(f"FROM {schema.table(table or 'summary').name}"), form)
