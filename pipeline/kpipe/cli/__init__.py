"""The command line. A command parses, calls one function and prints; it imports that function only when it runs."""

import gc
import io
import os
import sys
from typing import Annotated

import typer

from kpipe.cli import analyze, bench, calibrate, capture, demo, diff, doctor, export, report, shared, show, sql, tables
from kpipe.errors import KpipeError
from kpipe.folders import limit_notes
from kpipe.version import VERSION

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
# Options after the workload's name are the workload's.
app.command(cls=shared.ListsCommand, context_settings={"allow_interspersed_args": False})(capture.capture)
for command in analyze.analyze, sql.sql, show.show, tables.tables, report.report, diff.diff, export.export:
    app.command()(command)
app.command(cls=shared.ListsCommand)(bench.bench)
for other in doctor.doctor, calibrate.calibrate, demo.demo:
    app.command()(other)


def _version(asked: bool) -> None:
    if asked:
        print(f"kpipe {VERSION}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[bool, typer.Option("--version", callback=_version, help="Print the version.")] = False,
) -> None:
    """Which GPU kernel to fix first, how much time and energy that would win, and how sure that is.

    Start with `kpipe demo`, which needs no GPU.
    """
    if any(limit_notes().glob("GPU-*")):
        from kpipe.device import limits
        from kpipe.views.progress import say

        for message in limits.left_changed():
            say(f"warning: {message}")


def main() -> None:
    gc.set_threshold(100_000)  # most of a short command's time goes to imports, which leave little garbage
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    try:
        try:
            app(prog_name="kpipe")
        finally:
            gc.freeze()  # so that the exit does not search every module for garbage
            sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
    except (KpipeError, OSError) as error:
        from kpipe.views.progress import say

        say(f"error: {error}")
        sys.exit(1)
