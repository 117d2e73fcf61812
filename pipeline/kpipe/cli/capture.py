"""The command `kpipe capture`."""

from typing import Annotated, Any

from typer import Exit, Option

from kpipe.analysis.keywords import PowerLogKeywords
from kpipe.capturing.keywords import CaptureKeywords
from kpipe.cli import lists, shared
from kpipe.core.systems import check_can_record


@shared.with_options(CaptureKeywords, leaving_out=PowerLogKeywords.__annotations__)
def capture(
    command: shared.Workload,
    power_limits: shared.PowerLimits = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Print the commands, and run nothing.")] = False,
    **options: Any,
) -> None:
    """Run a workload once under nsys with power sampling, and analyse it. Any later pass runs in a sandbox.

    Exits with the workload's status when that failed.

    Example: kpipe capture --range step -- python train.py
    """
    check_can_record(options["on"])
    options |= {name: lists.tool_arguments(options[name]) for name in ("nsys_args", "ncu_args")}
    from kpipe.capturing import arguments, session
    from kpipe.capturing.dry_run import commands
    from kpipe.reporting.terminal import screen

    settings = arguments.settings(command, lists.watts(power_limits), options)
    if dry_run:
        print(*commands(settings), sep="\n")
        return
    *_, last = session.captures(settings, screen.show)
    raise Exit(last.exit_status)
