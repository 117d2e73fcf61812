"""The first pass: the workload's one real run, under nsys or PyTorch's profiler, with the power logger beside it."""

import math
import shlex
import signal
import threading
import time
from contextlib import ExitStack
from pathlib import Path

from kpipe.capturing import multi_rank, pytorch_hooks, trace_checks
from kpipe.capturing.closing import Closing
from kpipe.capturing.machine import Machine, Restart, pass_entry
from kpipe.capturing.passes.base import Pass, Request
from kpipe.capturing.process import cleanup
from kpipe.capturing.process.running import Guard
from kpipe.capturing.process.workload import POLL_S, Workload
from kpipe.capturing.settings import PassResult, Settings
from kpipe.capturing.trace_power import Power
from kpipe.core import progress
from kpipe.core.errors import KpipeError
from kpipe.core.text import as_utf8
from kpipe.diagnosis import logs
from kpipe.instrument.in_pytorch import plan
from kpipe.launchers import nsys, tools

_FIRST_NSYS_FOR_NVTX_PACKAGE = (2024, 4)
_STEADY_STEPS = plan.Collect(least_s=3, most_s=8)
# A second of PyTorch's trace of a busy host is about 40 MB of JSON, and the program waits while that is written.
_STEADY_STEPS_BY_PYTORCH = plan.Collect(least_s=2, most_s=4)
_PLAIN_STEPS = plan.Time(most_steps=200, seconds=3)


class Trace(Pass):
    """`run` returns once the trace is closed, and `finish` once the workload has ended."""

    name, gives = "trace", "the trace"

    def __init__(self, machine: Machine) -> None:
        super().__init__(machine)
        self._suffix = f"-rank{machine.rank.number}" if machine.rank else ""
        self._label = f"rank{machine.rank.number}" if machine.rank else "run"
        self._log = machine.raw / f"nsys{self._suffix}.log"
        self._power = Power(machine)
        self._workload: Workload
        self._has_started = False
        self._guard: Guard
        self._waiter: threading.Thread | None = None  # passes signals on once the trace is closed
        self._closed_early = self._was_ended = False
        self._stopped_by: str | None = None  # while it was being traced

    @classmethod
    def is_demanded(cls, settings: Settings) -> bool:
        return True

    @property
    def _closes_early(self) -> bool:
        """Whether kpipe decides how long the trace is. A cut may name something late, so it needs all unless --stop."""
        settings = self.settings
        has_cut = any(settings.analysis.get(name) for name in ("ranges", "start_ns", "end_ns"))
        return not (settings.whole or settings.is_bounded or (has_cut and not settings.stop))

    def _nsys_command(self, folder: Path) -> list[str]:
        settings, tool = self.settings, self.machine.nsys
        if tool is None:
            return []
        output, session = folder / f"trace{self._suffix}", self.machine.token
        return nsys.command(tool, output, session, settings.bounds, settings.shapes, settings.nsys_args)

    def _actions(self) -> list[plan.Action]:
        """Return what a PyTorch program is to do."""
        settings = self.settings
        actions: list[plan.Action] = [plan.Name()] if settings.names_real_run else []
        if not self._closes_early:
            return [*actions, plan.Follow()]
        if self.machine.nsys:
            return [*actions, _STEADY_STEPS]
        return [*actions, _STEADY_STEPS_BY_PYTORCH, plan.SaveTrace(), _PLAIN_STEPS]

    def check(self, result: PassResult) -> bool:
        if tool := self.machine.nsys:
            result.tools["nsys"] = tool.version
            self._nsys_command(self.machine.raw)  # refuses the options that this nsys lacks
            if any(as_utf8(word) != word for word in [*self.settings.command, str(self.machine.raw.absolute())]):
                raise KpipeError(
                    "nsys takes only UTF-8 in the command and the output's path. Put the command in a script."
                )
            trace_checks.check_report_can_be_cleaned(self.machine, tool)
            if tool.release < _FIRST_NSYS_FOR_NVTX_PACKAGE:
                result.report("nvtx_package_off", version=tool.version)
        else:
            result.report("traced_by_pytorch", remedy=tools.how_to_get("nsys"))
        self._power.check(result)
        return True

    def commands(self) -> list[str]:
        lines = self._power.commands()
        if not self.machine.nsys:
            lines.append("# nsys was not found, so PyTorch's profiler traces the workload from the inside.")
        elif plan.Name() in self._actions():
            lines.append("# A PyTorch workload records its operators, modules and lines in this same run.")
        if seconds := self.settings.bounds.duration_s:
            lines.append(f"# kpipe closes the trace with `nsys stop` once it has recorded for {seconds} s.")
        return [*lines, shlex.join([*self._nsys_command(self.machine.raw), *self.settings.command])]

    def _announce(self) -> None:
        if self.machine.rank and self.machine.rank.number > 0:
            return
        profiler = "nsys" if self.machine.nsys else "PyTorch's profiler, as nsys was not found"
        how = " again" if self.settings.power_limits and not self.settings.is_real else ""
        if not self.settings.is_real and not self.settings.in_place:
            how = " again, in a sandbox," if how else " in a sandbox,"
        sampling = ", and sampling power" if self._power.is_sampling else ""
        progress.say(f"running the workload{how} under {profiler}{sampling}.")

    def _start(self, restart: Restart | None, hook_folder: Path) -> None:
        machine, folder = self.machine, restart.outbox if restart else self.machine.raw.absolute()
        report_stem = "" if self.settings.keep_report else folder / f"trace{self._suffix}"
        self._guard = Guard(machine.token, *([machine.nsys.path, report_stem] if machine.nsys else []))
        machine.stack.callback(self._guard.close)
        samples = self.settings.names_real_run
        hook_plan = plan.Plan(str(folder), self._label, self._actions(), traces_gpu=not machine.nsys, samples=samples)
        environment = pytorch_hooks.install(hook_plan, hook_folder, self._guard.environment)
        environment |= nsys.ENVIRONMENT if machine.nsys else {}
        prefix = self._nsys_command(folder)
        if restart:  # nsys's session is then inside the sandbox, and can be stopped only from there
            stop_nsys = cleanup.stop_command(machine.nsys.path, machine.token) if machine.nsys else []
            prefix, environment = restart.prefix(before_ending=stop_nsys) + prefix, environment | restart.environment
        self._workload = Workload(prefix, self.settings.command, self._log, environment, has_input=not restart)
        self._has_started = True

    def _wait_until_enough(self, closing: Closing, hook_folder: Path) -> None:
        machine, workload, bounds = self.machine, self._workload, self.settings.bounds
        has_enough, deadline = False, math.inf
        while workload.is_running(POLL_S) and not machine.stop.reason and workload.process.poll() is None:
            machine.census.update(hook_folder)
            # nsys's own --duration would end its session, and with it any program that the workload starts later.
            if bounds.duration_s and workload.is_launched:
                deadline = min(deadline, time.monotonic() + (bounds.delay_s or 0) + bounds.duration_s)
            has_enough = has_enough or time.monotonic() > deadline or (self._closes_early and closing.is_due())
            if has_enough and (not machine.rank or multi_rank.all_have_enough(machine.raw, machine.rank)):
                break
        if workload.is_running():
            self._stopped_by = machine.stop.reason
            self._closed_early = not self._stopped_by

    def _close_trace(self, is_sandboxed: bool) -> None:
        """Return once the trace's file is whole."""
        machine, workload = self.machine, self._workload
        workload.wait_for_launch()
        if is_sandboxed:
            if workload.is_running() or workload.has_left_processes():
                workload.process.terminate()
            workload.process.wait()
        elif machine.nsys:
            if workload.is_running() or workload.has_left_processes():
                cleanup.stop_nsys(machine.nsys.path, machine.token)
            if not workload.is_running() and not workload.has_left_processes():
                workload.process.wait()  # nsys ends with the shim, and writes the report first
        elif self._stopped_by:  # PyTorch's profiler saves its trace as the program ends, unless SIGTERM ends that
            workload.wait(machine.stop) if machine.stop.signal == signal.SIGINT else workload.end(signal.SIGINT)

    def _let_go(self) -> None:
        """Leave the workload to run on, or end it if it was started only for the trace."""
        workload = self._workload
        is_stopped = self.settings.stop and workload.is_running()
        self._was_ended = self._closed_early and (is_stopped or not self.settings.is_real)
        if self._was_ended:
            workload.end(signal.SIGTERM)
        elif self._stopped_by:
            workload.wait(self.machine.stop)
        else:
            self._waiter = threading.Thread(target=workload.wait, args=[self.machine.stop], daemon=True)
            self._waiter.start()

    def run(self, request: Request, result: PassResult) -> None:
        machine, hook_folder = self.machine, self.machine.scratch()
        machine.stop.after(self.settings.timeout_s)
        with ExitStack() as stack:
            restart = None if self.settings.is_real else stack.enter_context(machine.restarting(self._log))
            is_sandboxed = bool(restart and restart.scratch)
            with self._power.sampling(result):
                self._announce()
                began = time.monotonic()
                self._start(restart, hook_folder)
                closing = Closing(
                    restart.outbox if restart else machine.raw, self._label, self._power.is_busy, not is_sandboxed
                )
                self._wait_until_enough(closing, hook_folder)
                traced_s = time.monotonic() - began
                pytorch_hooks.stop_sampling(hook_folder)
                self._close_trace(is_sandboxed)
            self._let_go()
        tool, command = ("nsys", self._nsys_command(machine.raw)) if machine.nsys else ("pytorch", [])
        result.passes.append(
            pass_entry(tool, command, time.monotonic() - traced_s, self._workload.status, self._stopped_by)
        )
        if self._closed_early and self._closes_early:
            result.report("trace_closed", seconds=traced_s)
        if not self._closed_early:
            self._judge_workload(result)
        stem = machine.raw / f"trace{self._suffix}"
        trace_checks.judge_trace(machine, stem, self._label, self._log, result)
        trace_checks.judge_hook(machine, self._label, result)
        trace_checks.remove_credentials(machine, stem, self._log, result)

    def is_running(self) -> bool:
        """Say whether the workload has yet to end."""
        return self._has_started and self._workload.is_running()

    def finish(self, result: PassResult) -> None:
        """Wait for the workload to end. What it has left running on purpose, such as an upload, is left alone."""
        if not self._has_started:
            return
        if self._waiter:
            self._waiter.join()
        self._workload.wait(self.machine.stop)
        if not self._workload.is_launched:  # the agent of a failed nsys would stay, and hold the user's output open
            cleanup.sweep(self.machine.token)
        if self._workload.was_signalled or not self.settings.is_real:
            self._guard.close()
        else:
            self._guard.dismiss()
        if self._closed_early and not self._was_ended:
            is_timed_out = self._workload.was_signalled and not self.machine.stop.signal
            status = self.machine.stop.exit_status if is_timed_out else self._workload.status
            result.exit_status = 1 if status is None else status
            if result.exit_status:
                result.report("workload_failed_later", who=self._who, status=result.exit_status)

    @property
    def _who(self) -> str:
        return f"Rank {self.machine.rank.number}" if self.machine.rank else "The workload"

    def _judge_workload(self, result: PassResult) -> None:
        """Set the exit status, and report a workload that did not end well."""
        status = self._workload.status
        if self._stopped_by:
            result.exit_status = self.machine.stop.exit_status
            result.report("interrupted", who=self._who, cause=self._stopped_by)
        elif status is None:
            result.exit_status = 1
        elif status:
            result.exit_status = status
            remedy = logs.remedy("workload_crashed", self.machine.where.kinds)
            result.report("workload_failed", who=self._who, status=status, remedy=remedy)
