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


class Background:
    """A command with no input, and with all output in `log`. Its environment is a Guard's."""

    def __init__(self, command: Sequence[str], log: Path, environment: dict[str, str]) -> None:
        self._token = environment[cleanup.VARIABLE]
        with log.open("ab") as out:
            self._process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=out, stderr=out, env=environment, start_new_session=True
            )

    def status(self) -> int | None:
        """Return its exit status, or None while it runs."""
        return self._process.poll()

    def end(self, by_force: bool) -> int:
        """End it and all that it has started. By force, no handler of its runs, and so none can save a checkpoint."""
        if self.status() is None:
            with suppress(OSError, subprocess.TimeoutExpired):
                os.killpg(
                    self._process.pid, signal.SIGKILL if by_force else signal.SIGINT
                )  # ncu closes its report then
                self._process.wait(2 * cleanup.GRACE_S)
        cleanup.sweep(self._token)
        return self._process.wait()


def run_watched(
    command: Sequence[str],
    log: Path,
    environment: dict[str, str],
    should_stop: Callable[[], bool],
    by_force: bool = False,
) -> Outcome:
    """Run a command in the background, until it ends or `should_stop` says so."""
    process, stopped = Background(command, log, environment), False
    while not stopped and process.status() is None:
        stopped = should_stop()
        time.sleep(_POLL_S)
    status = process.end(by_force)
    return Outcome(None if stopped else status, stopped)
