"""Runs the passes of a capture, and stops them without losing what they recorded."""

import os
import select
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from types import FrameType

from kpipe.errors import KpipeError
from kpipe.launchers import cleanup, nsys

# -P keeps the user's working folder from shadowing a module. Where kpipe is not installed, its agent changes this.
RUN_MODULE = [sys.executable, "-P", "-m"]

_POLL_S = 0.05
# The sensor's slowest signal must settle after the last kernel, and show the idle card.
_SAMPLER_TAIL_S = 0.6


def module_command(module: str, *arguments: str | Path) -> list[str]:
    return [*RUN_MODULE, module, *map(str, arguments)]


class Stop:
    """Why the capture should end early, once it should: a signal or its time limit."""

    def __init__(self) -> None:
        self.signal: int | None = None
        self._deadline: float | None = None

    def after(self, timeout_s: float | None) -> None:
        self._deadline = timeout_s and time.monotonic() + timeout_s

    @property
    def reason(self) -> str | None:
        if self.signal:
            return signal.Signals(self.signal).name
        return "--timeout" if self._deadline and time.monotonic() > self._deadline else None

    @property
    def exit_status(self) -> int:
        return 128 + self.signal if self.signal else 124

    @contextmanager
    def listening(self) -> Iterator["Stop"]:
        """Note signals, and let the work end in its own time. One that the caller ignores, as under nohup, stays so."""

        def note(number: int, _: FrameType | None) -> None:
            self.signal = self.signal or number

        numbers = [
            n
            for n in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
            if n != signal.SIGHUP or signal.getsignal(n) != signal.SIG_IGN
        ]
        in_main = threading.current_thread() is threading.main_thread()
        before = {number: signal.signal(number, note) for number in numbers if in_main}
        try:
            yield self
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)


@contextmanager
def guarded(nsys_path: Path, token: str) -> Iterator[dict[str, str]]:
    """The environment for the capture's processes. None outlives this block, even if kpipe is killed in it."""
    command = module_command("kpipe.launchers.cleanup", token, nsys_path)
    quiet = subprocess.DEVNULL
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, start_new_session=True):
        yield os.environ | {cleanup.VARIABLE: token}


class Sampler:
    """The power logger. It has its first readings when this returns; if it cannot start, that is a KpipeError."""

    def __init__(self, log: Path, uuids: Sequence[str]) -> None:
        self._process = subprocess.Popen(
            module_command("kpipe.device.sampler", log, *uuids),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )
        assert self._process.stdout
        ready = select.select([self._process.stdout], [], [], 30)[0]
        first = self._process.stdout.readline().strip() if ready else "NVML gave no answer in 30 s"
        if first != "ready":
            raise KpipeError(self.stop(tail_s=0, said=first) or first)

    def stop(self, tail_s: float = _SAMPLER_TAIL_S, said: str = "") -> str | None:
        """Why it had failed, if it had."""
        time.sleep(tail_s)
        try:
            said += "\n" + self._process.communicate(timeout=10)[0]
        except subprocess.TimeoutExpired:
            self._process.kill()
            return "NVML stopped answering"
        last = said.strip().rpartition("\n")[2]
        return (last or f"it ended with status {self._process.returncode}") if self._process.returncode else None


@dataclass
class Outcome:
    status: int | None  # the workload's; None if it never ran to an end
    stopped: str | None


def run_nsys(prefix: list[str], workload: Sequence[str], log: Path, environment: dict[str, str], stop: Stop) -> Outcome:
    token = environment[cleanup.VARIABLE]
    report, reporter = os.pipe()
    passed = [os.dup(1), os.dup(2), reporter]
    shim = [sys.executable, "-I", "-S", str(Path(__file__).with_name("shim.py")), *map(str, passed)]
    try:
        with log.open("ab") as out:
            process = subprocess.Popen(
                [*prefix, *shim, *workload],
                stdout=out,
                stderr=out,
                env=environment | nsys.ENVIRONMENT,
                pass_fds=passed,
                start_new_session=True,
            )
    finally:
        for descriptor in passed:
            os.close(descriptor)

    status, stopped, launched = None, None, False
    with open(report, "rb", buffering=0) as pipe:  # noqa: PTH123
        while status is None and not (stopped := stop.reason):
            if select.select([pipe], [], [], _POLL_S)[0]:
                if not (said := pipe.read(16)):
                    break
                status = int(said)
            # With --duration the workload outlives nsys. If nsys failed to start it, there is none to wait for.
            elif process.poll() is not None and not _running(token, shim[3]):
                break
        deadline = time.monotonic() + 15
        while stopped and not launched and process.poll() is None and time.monotonic() < deadline:
            launched = _running(token, shim[3])  # until then nsys has no session to stop
            time.sleep(_POLL_S)
        if stopped:
            cleanup.stop_nsys(prefix[0], token)
        with suppress(subprocess.TimeoutExpired):
            process.wait(cleanup.GRACE_S if stopped else None)  # it may be writing the report
        cleanup.sweep(token)
    process.wait()
    return Outcome(status, stopped)


def _running(token: str, script: str) -> bool:
    for pid in cleanup.marked(token):
        with suppress(OSError):
            if Path(f"/proc/{pid}/cmdline").read_bytes().split(b"\0")[3:4] == [os.fsencode(script)]:
                return True
    return False


def run_watched(
    command: Sequence[str], log: Path, environment: dict[str, str], why_stop: Callable[[], str | None]
) -> Outcome:
    """Run with no input and all output in `log`, until it ends or `why_stop` gives a reason."""
    with log.open("ab") as out:
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=out, stderr=out, env=environment, start_new_session=True
        )
    stopped = None
    while process.poll() is None and not (stopped := why_stop()):
        time.sleep(_POLL_S)
    if stopped:
        with suppress(OSError, subprocess.TimeoutExpired):
            os.killpg(process.pid, signal.SIGINT)  # on which ncu closes its report
            process.wait(2 * cleanup.GRACE_S)
    cleanup.sweep(environment[cleanup.VARIABLE])
    status = process.wait()
    return Outcome(None if stopped else status, stopped)
