"""The command `kpipe tune`."""

from typing import Any

from typer import Exit

from kpipe.capturing.keywords import TuneKeywords
from kpipe.cli import shared
from kpipe.core.systems import check_can_record


@shared.with_options(TuneKeywords)
def tune(command: shared.Workload, **options: Any) -> None:
    """Capture a PyTorch program, make changes to it, time them, check their results, and print the lines to paste.

    All of it happens in a sandbox, so the program is not edited and writes nothing.

    Example: kpipe tune -- python train.py
    """
    check_can_record()
    from kpipe.capturing import arguments, session
    from kpipe.reporting.terminal import screen

    (result,) = session.captures(arguments.tuning_settings(command, options), screen.show_tuned)
    raise Exit(result.exit_status)
