"""Runs a later pass under watch, and guards the processes of any pass."""

import os
import signal
import stat
import subprocess
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from kpipe.capturing.process import cleanup
from kpipe.core.processes import module_command

_POLL_S = 0.05


@dataclass
class Outcome:
    """How a pass ended."""

    status: int | None  # the workload's, or None if it never ran to an end
    stopped: bool  # whether kpipe stopped it


def stdin_has_data() -> bool:
    """Say whether standard input is a pipe or a file, which the workload can read only once."""
    try:
        mode = os.fstat(0).st_mode
    except OSError:
        return False
    return stat.S_ISFIFO(mode) or stat.S_ISREG(mode)


class Guard:
    """Runs cleanup.py, which ends the processes with this token once it is closed, or once kpipe is killed."""

    def __init__(self, token: str, *nsys_arguments: str | Path) -> None:
        self.environment = os.environ | {cleanup.VARIABLE: token}  # for the processes to guard
        quiet = subprocess.DEVNULL
        command = module_command(cleanup.__name__, token, *nsys_arguments)
        self._process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, start_new_session=True
        )

    def close(self) -> None:
        """End whatever is still running."""
        if self._process.returncode is None:
            self._process.communicate()

    def dismiss(self) -> None:
        """Leave alone whatever is still running."""
        self._process.communicate(cleanup.DISMISSED.encode())


def run_watched(
    command: Sequence[str],
    log: Path,
    environment: dict[str, str],
    should_stop: Callable[[], bool],
    by_force: bool = False,
) -> Outcome:
    """Run a command with no input and all output in `log`, until it ends or `should_stop` says so.

    If it is stopped `by_force`, no handler of the program's runs, and so none can save a checkpoint.
    """
    with log.open("ab") as out:
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=out, stderr=out, env=environment, start_new_session=True
        )
    stopped = False
    while not stopped and process.poll() is None:
        stopped = should_stop()
        time.sleep(_POLL_S)
    if stopped:
        with suppress(OSError, subprocess.TimeoutExpired):
            os.killpg(process.pid, signal.SIGKILL if by_force else signal.SIGINT)  # ncu closes its report on SIGINT
            process.wait(2 * cleanup.GRACE_S)
    cleanup.sweep(environment[cleanup.VARIABLE])
    status = process.wait()
    return Outcome(None if stopped else status, stopped)
