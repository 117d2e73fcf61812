"""The command line. Each command imports what it needs when it is called, so that the others start quickly."""

import gc
import io
import os
import sys
from typing import Annotated

import typer

from kpipe.cli import (
    analyze,
    bench,
    calibrate,
    capture,
    demo,
    diff,
    doctor,
    export,
    lists,
    mcp,
    report,
    rerun,
    show,
    sql,
    tables,
    tune,
    whatif,
)
from kpipe.core.errors import KpipeError
from kpipe.core.paths import limit_notes
from kpipe.core.progress import say
from kpipe.version import VERSION

_BROKEN_PIPE = 141  # the status of a program that SIGPIPE ended

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
# Options after the workload's name are the workload's.
app.command(cls=lists.ListsCommand, context_settings={"allow_interspersed_args": False})(capture.capture)
app.command(context_settings={"allow_interspersed_args": False})(tune.tune)
app.command()(rerun.run)
app.command()(analyze.analyze)
app.command()(sql.sql)
app.command()(show.show)
app.command()(tables.tables)
app.command()(report.report)
app.command()(whatif.whatif)
app.command()(diff.diff)
app.command()(export.export)
app.command(cls=lists.ListsCommand)(bench.bench)
app.command()(doctor.doctor)
app.command()(calibrate.calibrate)
app.command()(demo.demo)
app.command()(mcp.mcp)


def _version(asked: bool) -> None:
    if asked:
        print(f"kpipe {VERSION}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[bool, typer.Option("--version", callback=_version, help="Print the version.")] = False,
) -> None:
    """What to change in a GPU program, how much time and energy that would win, and how sure that is.

    Start with `kpipe demo`, which needs no GPU.
    """
    if any(limit_notes().glob("GPU-*")):
        from kpipe.gpu import limits

        for message in limits.left_changed():
            say(f"warning: {message}")


def run(arguments: list[str]) -> None:
    """Run a command, and exit. An expected error becomes one message and the exit status 1."""
    try:
        try:
            app(arguments, prog_name="kpipe")
        finally:
            sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes it once more at exit
        sys.exit(_BROKEN_PIPE)
    except (KpipeError, OSError) as error:
        say(f"error: {error}")
        sys.exit(1)


def main() -> None:
    """Run the process's own command line."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    try:
        run(sys.argv[1:])
    finally:
        gc.freeze()  # the process is about to end, and Python would search all its objects for garbage first
