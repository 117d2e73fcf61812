"""The command `kpipe run`."""

from typing import Annotated

from typer import Exit, Option

from kpipe.cli import shared
from kpipe.core.systems import check_can_record
from kpipe.store.run import Run


def run(
    run: shared.RunFolder,
    command: shared.Workload,
    lower_precision: Annotated[
        bool, Option("--lower-precision", help="Also make the changes that lower the precision.")
    ] = False,
) -> None:
    """Run the unedited program, for real, with the changes that `kpipe tune` has kept in RUN.

    Exits with the program's status.

    Example: kpipe run reports/train -- python train.py
    """
    check_can_record()
    from kpipe.capturing.tuning import rerun

    raise Exit(rerun.run_with_changes(Run(run), command, lower_precision))
