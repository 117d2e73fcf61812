"""What is said on standard error while work goes on."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager


def say(message: str) -> None:
    from kpipe.views.terminal import printable

    try:
        print(f"kpipe: {printable(message, keep_lines=True)}", file=sys.stderr, flush=True)
    except OSError:  # the terminal is gone, as after a hang-up; the work must still be saved
        return


@contextmanager
def status(every_line: bool = False) -> Iterator[Callable[[str], None]]:
    """A line with a spinner and the elapsed time, on a terminal only. Call what this yields to change its text.

    With `every_line`, what is no terminal gets each text as a line of its own.
    """
    if not sys.stderr.isatty():
        yield say if every_line else lambda _: None
        return
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    from kpipe.views.terminal import printable

    columns = SpinnerColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as progress:
        task = progress.add_task("")
        yield lambda text: progress.update(task, description=printable(text))
