"""The command `kpipe show`."""

from typing import Annotated

from typer import Argument, Option

from kpipe import api
from kpipe.cli import shared
from kpipe.core.errors import KpipeError


def show(
    path: shared.RunFolder,
    table: Annotated[str | None, Argument(metavar="[TABLE]", help="A table to print in its place.")] = None,
    kernel: Annotated[
        str | None, Option(metavar="PATTERN", help="Print this kernel's registers, occupancy, stalls and bytes.")
    ] = None,
    in_full: Annotated[bool, Option("--all", help="Print all tables of the screen, however long it gets.")] = False,
    form: shared.ResultFormat = shared.Format.table,
) -> None:
    """Print a run's summary screen, one table, or one kernel for its author.

    Example: kpipe show reports/train findings
    """
    from kpipe.reporting.terminal import kernel as kernel_screen
    from kpipe.reporting.terminal import results, screen
    from kpipe.store import catalogue

    run = api.open(path)
    if sum(map(bool, [table, kernel, in_full])) > 1:
        raise KpipeError("give either a table, --kernel or --all")
    if kernel and form == shared.Format.table:
        kernel_screen.show(run, kernel)
    elif kernel:
        results.show_query([run], kernel_screen.query(run, kernel), form)
    elif table is None and form == shared.Format.table:
        screen.show(run, in_full)
    else:
        results.show_query([run], f"FROM {catalogue.table(table or 'summary').name}", form)
