"""Starts a PyTorch workload again for a few steps, to time them with no profiler and to run each operator alone.

It also records the modules and lines, if the real run could not.
"""

import time
from contextlib import closing, nullcontext
from dataclasses import asdict, dataclass
from pathlib import Path

from kpipe.capturing import pytorch_hooks, replay_readings
from kpipe.capturing.machine import Restart, new_token, pass_entry
from kpipe.capturing.passes.base import Pass, Planning, Request
from kpipe.capturing.process import running
from kpipe.capturing.settings import PassResult
from kpipe.core import progress
from kpipe.instrument.in_pytorch import plan

_LOG, _LABEL = "operators.log", "again"
_TO_END_ITSELF_S = 2
_TIMED_S = 3


@dataclass(frozen=True)
class OperatorRequest:
    """What the pass is to do, in the order of the first four fields."""

    skipped_steps: int
    timed_steps: int  # at most
    with_names: bool
    replay_s: float  # for running the operators alone, or 0
    processes: int  # how many will record
    budget_s: float  # for the whole pass
    unhooked_sites: list[str]

    def actions(self) -> list[plan.Action]:
        """Return what the program is to do."""
        actions: list[plan.Action] = [plan.Skip(self.skipped_steps)]
        if self.timed_steps:
            actions.append(plan.Time(self.timed_steps, _TIMED_S))
        if self.with_names:
            actions.append(plan.Name(with_kernels=True))
        if self.replay_s:
            actions.append(plan.Replay(self.replay_s))
        return [*actions, plan.End(self.processes)]


class Operators(Pass):
    """The second start of a PyTorch workload."""

    name, gives = "operators", "the operators' own joules and the step with no profiler"

    @classmethod
    def is_wanted(cls, planning: Planning) -> bool:
        from kpipe.capturing import operator_request

        return operator_request.is_wanted(planning)

    @classmethod
    def plan(cls, planning: Planning) -> Request | None:
        from kpipe.capturing import operator_request

        return asdict(OperatorRequest(**operator_request.prepare(planning)))

    def check(self, result: PassResult) -> bool:
        return not self.machine.rank

    def commands(self) -> list[str]:
        if not self.settings.may_name_again or (self.settings.with_replay is False and self.settings.names_real_run):
            return []
        purpose = "its modules and lines" if self.settings.with_replay is False else "its operators' joules"
        return [f"# A PyTorch workload may then start again for a few steps, for {purpose}."]

    def _announce(self, request: OperatorRequest) -> None:
        purposes = ["its modules and lines (--no-operators skips that)"] if request.with_names else []
        if request.replay_s:
            purposes.append(f"up to {request.replay_s:.0f} s to measure its operators' joules (--no-replay skips that)")
        where = "in place" if self.settings.in_place else "in a sandbox"
        progress.say(f"running the workload again {where}, for a few steps and {', and '.join(purposes)}.")

    def _run_hooked(self, request: OperatorRequest, restart: Restart, log: Path) -> running.Outcome:
        """Run the workload until each of its processes is done, or the time is up."""
        deadline, shown, hook_folder = time.monotonic() + request.budget_s, None, self.machine.scratch()

        def should_stop() -> bool:
            nonlocal deadline, shown
            if (state := replay_readings.progress(restart.outbox)) and state != shown:
                show(shown := state)
            if len(list(restart.outbox.glob("done-*"))) >= request.processes:
                deadline = min(deadline, time.monotonic() + _TO_END_ITSELF_S)
            return bool(self.machine.stop.reason) or time.monotonic() > deadline

        hook_plan = plan.Plan(str(restart.outbox), _LABEL, request.actions())
        prefix = restart.prefix(pytorch_hooks.startup_files(hook_folder, request.unhooked_sites))
        with closing(running.Guard(new_token())) as guard, progress.status(every_line=True) as show:
            environment = pytorch_hooks.install(hook_plan, hook_folder, guard.environment | restart.environment)
            return running.run_watched([*prefix, *self.settings.command], log, environment, should_stop, by_force=True)

    def run(self, request: Request, result: PassResult) -> None:
        machine, planned, began = self.machine, OperatorRequest(**request), time.monotonic()
        self._announce(planned)
        with machine.restarting(machine.raw / _LOG) as restart:
            with replay_readings.sampling(restart.outbox, machine.sampled or []) if planned.replay_s else nullcontext():
                outcome = self._run_hooked(planned, restart, machine.raw / _LOG)
            markers = list(restart.outbox.glob("done-*"))
            for marker in markers:
                marker.unlink()
        stopped_by = (machine.stop.reason or "its time limit") if outcome.stopped and not markers else None
        cause = pytorch_hooks.trouble(pytorch_hooks.read_logs(machine.raw, _LABEL))
        if not markers:
            ended = f"the workload ended first, with status {outcome.status}"
            cause = cause or (f"it was stopped by {stopped_by}" if stopped_by else ended)
        if planned.with_names and not any(machine.raw.glob(f"operators-{_LABEL}-*.json")):
            result.report("operators_not_recorded", cause=cause or "no step was named", log=_LOG)
        elif planned.replay_s and not replay_readings.logs(machine.raw):
            result.report("replay_failed", log=_LOG, cause=cause)
        result.passes.append(pass_entry("operators", [], began, 0 if markers else outcome.status, stopped_by))
