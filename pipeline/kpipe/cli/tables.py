from pathlib import Path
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
    from kpipe.store import schema
    from kpipe.views import reference

    # Every run has the same tables, so naming one changes nothing.
    wanted = [name for name in names or [] if name in schema.tables() or not (Path(name) / "run.json").exists()]
    reference.show_tables([schema.table(name) for name in wanted or schema.tables()], form, with_recipes=not wanted)
