"""Keeps track of whether a capture should end early."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

_TIMED_OUT = 124  # the exit status that timeout(1) gives


class Stop:
    """Why the capture should end early, once it should: a signal or its time limit."""

    def __init__(self) -> None:
        self.signal: int | None = None
        self.signals_received = 0
        self._deadline: float | None = None

    def note(self, number: int, _: FrameType | None = None) -> None:
        """Take note of a signal."""
        self.signal = number
        self.signals_received += 1

    def after(self, timeout_s: float | None) -> None:
        """Start the clock of the time limit, if there is one."""
        self._deadline = time.monotonic() + timeout_s if timeout_s else None

    @property
    def reason(self) -> str | None:
        """The name of the signal or the flag that ends the capture, or None while it may go on."""
        if self.signal:
            return signal.Signals(self.signal).name
        return "--timeout" if self._deadline and time.monotonic() > self._deadline else None

    @property
    def exit_status(self) -> int:
        """The status that a shell would give a program that was stopped in this way."""
        return 128 + self.signal if self.signal else _TIMED_OUT

    @contextmanager
    def listening(self) -> Iterator[None]:
        """Note signals for the block, and let the work end in its own time. Under nohup a hang-up stays ignored."""
        numbers = [signal.SIGINT, signal.SIGTERM]
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
            numbers.append(signal.SIGHUP)
        in_main_thread = threading.current_thread() is threading.main_thread()
        before = {number: signal.signal(number, self.note) for number in numbers if in_main_thread}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)
