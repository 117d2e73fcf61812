"""Starts the program as often as the trials need, gives it orders, and collects its ranks' reports."""

import json
import re
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from pathlib import Path

from kpipe.capturing import pytorch_hooks
from kpipe.capturing.machine import Machine, Restart, new_token
from kpipe.capturing.process import running
from kpipe.capturing.tuning import changes
from kpipe.capturing.tuning.changes import Setup
from kpipe.instrument.in_pytorch import plan
from kpipe.instrument.in_pytorch.tuning import orders
from kpipe.instrument.in_pytorch.tuning.orders import Order, Report

_POLL_S, _TO_EXIT_S = 0.001, 10
_SLOWER_START, _SPARE_START_S = 3, 30  # than the first, before a start is taken to hang
_EXCEPTION = re.compile(r"^(?:\[rank\d+\]: )?([\w.]*(?:Error|Exception)\b.*)$", re.MULTILINE)


class Finished(Exception):
    """The program has come to its own end."""


class Crashed(Exception):
    """The program, or a change to it, has failed. The message says how."""


class Hung(Exception):
    """An order has taken longer than it may."""


class OutOfTime(Exception):
    """The budget is spent, or the user has interrupted."""


class Driver:
    """The program, in `restart`'s surroundings. All of its starts share the compiler's cache."""

    def __init__(
        self, machine: Machine, restart: Restart, log: Path, sign: str, sites: list[str], deadline: float
    ) -> None:
        self._machine, self._log, self.sign, self._sites = machine, log, sign, sites
        self._restart = replace(restart, outbox=machine.scratch().resolve())
        self.deadline = deadline
        self.starts = 0
        self.start_s: float | None = None  # how long the first took to reach its steps
        self._running: ExitStack | None = None
        self._process: running.Background
        self._at_start: Setup = ()
        self._folder = Path()
        self._ranks = self._orders = self._log_start = 0

    def end(self) -> None:
        """End the program, if it runs."""
        if self._running:
            self._running.close()
            self._running = None

    def _last_error(self) -> str:
        with self._log.open("rb") as file:
            file.seek(self._log_start)
            raised = _EXCEPTION.findall(file.read().decode(errors="replace"))
        own = [line for line in raised if "ChildFailedError" not in line]  # torchrun adds that one
        return own[-1] if own else f"the program ended with status {self._process.status()}"

    def _wait(self, is_done: Callable[[], bool], limit_s: float) -> None:
        limit = time.monotonic() + limit_s
        while True:
            status = self._process.status()
            if is_done():
                return
            if self._machine.stop.reason or time.monotonic() > self.deadline:
                raise OutOfTime
            if status is not None:
                raise Crashed(self._last_error()) if status else Finished
            if time.monotonic() > limit:
                raise Hung(f"it was not done after {limit_s:.0f} s")
            time.sleep(_POLL_S)

    def _have_all_greeted(self) -> bool:
        if failure := pytorch_hooks.trouble(pytorch_hooks.read_logs(self._folder, changes.LABEL)):
            raise Crashed(failure)
        first = orders.greeting_path(self._folder, 0)
        self._ranks = int(first.read_text() or 0) if first.exists() else 0
        return bool(self._ranks) and all(orders.greeting_path(self._folder, n).exists() for n in range(self._ranks))

    def _start(self, at_start: Setup) -> None:
        self._running, self._at_start, self._orders, began = ExitStack(), at_start, 0, time.monotonic()
        self.starts += 1
        self._folder = Path(tempfile.mkdtemp(dir=self._restart.outbox))
        self._log_start = self._log.stat().st_size if self._log.exists() else 0
        hook_folder, guard = self._machine.scratch(), self._running.enter_context(closing(running.Guard(new_token())))
        cache = {"TORCHINDUCTOR_CACHE_DIR": str(self._restart.outbox / "torchinductor_kpipe")}
        action = plan.Tune(self.sign, changes.described(at_start), takes_orders=True)
        environment = changes.install(
            action, self._folder, hook_folder, guard.environment | self._restart.environment | cache
        )
        prefix = self._restart.prefix(pytorch_hooks.startup_files(hook_folder, self._sites))
        self._process = running.Background([*prefix, *self._machine.settings.command], self._log, environment)
        self._running.callback(self._process.end, by_force=True)
        limit_s = _SLOWER_START * self.start_s + _SPARE_START_S if self.start_s else self.deadline - began + 1
        self._wait(self._have_all_greeted, limit_s)
        self.start_s = self.start_s or time.monotonic() - began

    def _await_status(self) -> None:
        """Let a program that is exiting do so, since only its status tells whether it has failed."""
        try:
            with suppress(Finished, Hung):
                self._wait(lambda: False, _TO_EXIT_S)
        finally:
            self.end()

    def prepare(self, setup: Setup) -> int:
        """Have the program running in a way that allows this setup, and return the number of that start."""
        if not self._running or set(changes.at_start(setup)) != set(self._at_start):
            self.end()
            try:
                self._start(changes.at_start(setup))
            except BaseException:
                self.end()
                raise
        return self.starts

    def carry_out(self, order: Order, limit_s: float) -> list[Report]:
        """Return each rank's report. Whatever this raises has ended the program."""
        number, reports = self._orders, dict[int, Report]()
        self._orders += 1

        def have_all_reported() -> bool:
            for rank in set(range(self._ranks)) - reports.keys():
                if (path := orders.report_path(self._folder, number, rank)).exists():
                    reports[rank] = Report(**json.loads(path.read_text()))
                    if reports[rank].failure:
                        raise Crashed(reports[rank].failure)
            return len(reports) == self._ranks

        try:
            orders.send(orders.order_path(self._folder, number), order)
            self._wait(have_all_reported, limit_s)
        except BaseException:
            self.end()
            raise
        if any(report.has_ended for report in reports.values()):
            self._await_status()
        return [reports[rank] for rank in range(self._ranks)]
