"""The command `kpipe tables`."""

from typing import Annotated

from typer import Argument

from kpipe.cli import shared


def tables(
    names: Annotated[list[str] | None, Argument(metavar="[TABLE]...", help="Only these; by default all.")] = None,
    form: shared.ResultFormat = shared.Format.table,
) -> None:
    """List the tables and their columns, with what they mean.

    Example: kpipe tables roofline
    """
    from kpipe.reporting.terminal import reference
    from kpipe.store import catalogue

    wanted = [catalogue.table(name) for name in names or catalogue.tables()]
    reference.show_tables(wanted, form, with_recipes=not names)
