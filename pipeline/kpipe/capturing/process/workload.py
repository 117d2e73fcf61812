"""Runs the workload under a tracer. The trace can be closed while the workload runs on."""

import os
import select
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from kpipe.capturing.process import cleanup
from kpipe.capturing.process.stop import Stop

POLL_S = 0.05
_LAUNCH_TIMEOUT_S = 15
_STRAGGLERS_S = 2
_TO_SAVE_S = 60  # that a workload gets when kpipe itself ends it
_SHIM = [sys.executable, "-I", "-S", str(Path(__file__).with_name("shim.py"))]


def _umask() -> int:
    """Return this process's umask, which can be read only by setting it."""
    umask = os.umask(0o077)
    os.umask(umask)
    return umask


class Workload:
    """One start of the workload, after the words in `prefix`. What those programs print goes to `log`.

    It has the user's output, and with `has_input` the user's input too.
    """

    def __init__(
        self, prefix: Sequence[str], command: Sequence[str], log: Path, environment: dict[str, str], has_input: bool
    ) -> None:
        self.status: int | None = None  # None if it never ran to an end
        self.was_signalled = False
        self._token = environment[cleanup.VARIABLE]
        self._reported, self._is_over = b"", False
        self._lock = threading.Lock()
        self._channel, shims_end = socket.socketpair()
        shims_end.set_inheritable(True)
        with shims_end, log.open("ab") as out, Path(os.devnull).open("rb") as nothing:
            socket.send_fds(self._channel, [b"-"], [0 if has_input else nothing.fileno(), 1, 2])
            self.process = subprocess.Popen(
                [*prefix, *_SHIM, str(shims_end.fileno()), str(_umask()), *command],
                stdin=nothing,
                stdout=out,
                stderr=out,
                env=environment,
                close_fds=False,  # MPI talks to its launcher through a descriptor that it inherits
                start_new_session=True,
            )

    def _shim_is_running(self) -> bool:
        for pid in cleanup.marked(self._token):
            with suppress(OSError):
                words = Path(f"/proc/{pid}/cmdline").read_bytes().split(b"\0")
                if words[1 : len(_SHIM)] == [os.fsencode(word) for word in _SHIM[1:]]:
                    return True
        return False

    def _receive(self) -> bytes:
        with suppress(ConnectionError):  # the shim never took the streams
            return self._channel.recv(64)
        return b""

    def has_left_processes(self) -> bool:
        """Say whether it has ended and left others running. Those that merely end a moment later do not count."""
        deadline = time.monotonic() + _STRAGGLERS_S
        while self._shim_is_running() and time.monotonic() < deadline:
            time.sleep(POLL_S)
        return self._shim_is_running()

    def is_running(self, wait_s: float = 0) -> bool:
        """Say whether it has yet to end, after waiting up to `wait_s` for that."""
        with self._lock:
            if self._is_over:
                return False
            # nsys may exit before the workload does. If it failed to start the shim, there is nothing to wait for.
            is_gone = self.process.poll() is not None and not self._shim_is_running()
            while not self._is_over and select.select([self._channel], [], [], 0 if is_gone else wait_s)[0]:
                piece, wait_s = self._receive(), 0
                self._reported += piece
                self._is_over = not piece or self._reported.count(b"\n") == 2
            if self._is_over or is_gone:
                self._is_over = True
                self._channel.close()
                self.status = int(self._reported.split()[1]) if self._reported.count(b"\n") == 2 else None
            return not self._is_over

    @property
    def is_launched(self) -> bool:
        """Whether the shim has started it."""
        return bool(self._reported)

    def wait_for_launch(self) -> None:
        """Wait until it has been started. Until then nsys has no session to stop."""
        deadline = time.monotonic() + _LAUNCH_TIMEOUT_S
        while self.is_running(POLL_S) and not self.is_launched and time.monotonic() < deadline:
            pass

    def send(self, number: int) -> None:
        """Send a signal to it and its children, as a terminal would."""
        if self.is_running() and self.is_launched:
            self.was_signalled = True
            with suppress(OSError):
                os.killpg(int(self._reported.split()[0]), number)

    def end(self, number: int) -> None:
        """Ask it to end, and end it by force if it takes too long."""
        self.wait_for_launch()
        self.send(number)
        deadline = time.monotonic() + _TO_SAVE_S
        while self.is_running(POLL_S) and time.monotonic() < deadline:
            pass
        cleanup.sweep(self._token)

    def wait(self, stop: Stop, ending_signal: int = signal.SIGTERM) -> None:
        """Wait for its end, and pass on the user's signals. It may take its time over those, as it would without kpipe.

        When the time limit is reached, it gets `ending_signal`.
        """
        passed_on = 0
        while self.is_running():
            if stop.signal and stop.signals_received > passed_on:
                passed_on = stop.signals_received
                self.wait_for_launch()
                self.send(stop.signal)
            elif stop.reason and not stop.signal:
                self.end(ending_signal)
            time.sleep(POLL_S)
