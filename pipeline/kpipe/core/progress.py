"""Tells the user on standard error what kpipe is doing."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from kpipe.core.text import printable, shortened

_LONGEST_MESSAGE = 3000
Reporter = Callable[[str], None]


def silent(_: str) -> None:
    """Report nothing. This is the Reporter for work that nobody watches."""


def say(message: str) -> None:
    """Print one message. If the terminal is gone, as after a hang-up, the work goes on so that it can be saved."""
    with suppress(OSError):
        print(f"kpipe: {printable(shortened(message, _LONGEST_MESSAGE), keep_lines=True)}", file=sys.stderr, flush=True)


@contextmanager
def status(every_line: bool = False, is_wanted: bool = True) -> Iterator[Reporter]:
    """Show a line with a spinner and the elapsed time, and yield the function that changes its text.

    Where standard error is no terminal nothing shows, unless `every_line` asks for each text as a line of its own.
    The line is not wanted while another program writes to the terminal.
    """
    if not is_wanted or not sys.stderr.isatty():
        yield say if every_line else silent
        return
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    columns = SpinnerColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as progress:
        task = progress.add_task("")
        yield lambda text: progress.update(task, description=printable(text))
