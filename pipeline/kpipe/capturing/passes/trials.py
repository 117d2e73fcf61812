"""Starts a PyTorch workload again and again, to really make changes to it and time them."""

import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from kpipe.capturing import pytorch_hooks
from kpipe.capturing.machine import pass_entry
from kpipe.capturing.passes.base import Pass, Planning, Request
from kpipe.capturing.settings import PassResult, Settings
from kpipe.core import credentials, progress
from kpipe.core.errors import KpipeError
from kpipe.gpu.sampler_process import Sampler as PowerSampler

if TYPE_CHECKING:
    from kpipe.capturing.tuning.record import Record
    from kpipe.capturing.tuning.search import Search
    from kpipe.capturing.tuning.trial import Trial

_LOG, _RECORD = "trials.log", "trials.json"
_FOR_ONE_COMPILE = 0.5  # of the budget
# The plan ends where a loader sets the pace again. With more workers than it assumes, pinning can still win.
_PROPOSED = """
SELECT code FROM (
    SELECT 0, position, code FROM plan UNION ALL SELECT 1, position, code FROM fixes
    UNION ALL SELECT 2, 0, 'pin_memory' FROM findings WHERE code = 'pageable_copies' ORDER BY ALL
)
"""


def _outcome(trial: "Trial") -> str:
    speedup = f", {trial.speedup.value:.2f} times as fast" if trial.speedup and not trial.note else ""
    return f"{trial.status.replace('_', ' ')}{speedup}" + (f": {trial.note}" if trial.note else "")


class Trials(Pass):
    """The search of `kpipe tune`."""

    name, gives = "trials", "the trials"

    @classmethod
    def is_demanded(cls, settings: Settings) -> bool:
        return settings.is_tuning

    @classmethod
    def is_wanted(cls, planning: Planning) -> bool:
        return planning.settings.is_tuning

    @classmethod
    def plan(cls, planning: Planning) -> Request | None:
        from kpipe.store.query import querying

        logs = pytorch_hooks.read_logs(planning.run.path / "raw", "run")
        sign = next((log["sign"] for log in logs if "sign" in log), None)
        if sign is None or sign.startswith("GRAPH"):
            found = {each["code"] for each in planning.run.manifest["findings"]}
            cause = "it replays CUDA graphs already" if sign else pytorch_hooks.trouble(logs)
            cause = cause or ("kpipe's hook could not be loaded" if "hook_not_loaded" in found else None)
            planning.result.report("nothing_tried", cause=cause or "it runs no steps of a PyTorch model")
            return None
        with querying([planning.run]) as connection:
            proposed = [code for (code,) in connection.execute(_PROPOSED).fetchall()]
        return {"sign": sign, "proposed": list(dict.fromkeys(proposed)), "sites": planning.hints.unhooked_sites}

    def commands(self) -> list[str]:
        return []

    def _search(self, search: "Search", record: "Record", result: PassResult) -> str | None:
        """Return what has stopped the search, if anything has."""
        from kpipe.capturing.tuning.driver import Crashed, Hung, OutOfTime

        def name(trial: "Trial") -> str:
            on_top = f" on top of {', '.join(each.code for each in trial.base)}" if trial.base else ""
            return f"trial {len(search.done)}, {' and '.join(each.code for each in trial.new)}{on_top}"

        def report(trial: "Trial") -> None:
            record.save()
            progress.say(credentials.masked(f"{name(trial)}: {_outcome(trial)}", self.machine.credentials()))

        with progress.status() as show:
            show("watching the unchanged program")
            try:
                search.run(lambda trial: show(f"{name(trial)}: {trial.new[-1].title}"), report)
            except (Crashed, Hung) as error:
                result.report("nothing_tried", cause=f"{error} (see raw/{_LOG})")
            except OutOfTime:
                cause = self.machine.stop.reason or "--budget"
                budget_s = None if self.machine.stop.reason else self.settings.budget_s
                untried = "; ".join(each.title for each in search.untried()) or None
                result.report("search_cut_short", cause=cause, untried=untried, budget_s=budget_s)
                return cause
            else:
                if not search.done:
                    result.report(
                        "nothing_tried", cause="each change that kpipe knows is made already, or does not apply"
                    )
        return None

    def run(self, request: Request, result: PassResult) -> None:
        from kpipe.capturing.tuning import driver, record, sampling, search, trial

        machine, budget_s, began = self.machine, self.settings.budget_s or 0, time.monotonic()
        where = "in place" if self.settings.in_place else "in a sandbox"
        progress.say(f"trying changes {where}, for up to {budget_s:g} s. Ctrl-C keeps what is known.")
        power_log: Path = machine.scratch() / "power.csv"
        with ExitStack() as stack:
            restart = stack.enter_context(machine.restarting(machine.raw / _LOG))
            with suppress(KpipeError):  # the times are still worth having
                if machine.sampled:
                    stack.callback(PowerSampler(power_log, machine.sampled).stop, tail_s=0)
            program = driver.Driver(
                machine, restart, machine.raw / _LOG, request["sign"], request["sites"], began + budget_s
            )
            stack.callback(program.end)
            sampler = sampling.Sampler(program, _FOR_ONE_COMPILE * budget_s)
            found = search.Search(sampler, trial.Trials(sampler), request["proposed"])
            secrets = machine.credentials()
            kept = record.Record(machine.raw / _RECORD, found, sampler, lambda text: credentials.masked(text, secrets))
            stopped_by = self._search(found, kept, result)
        if found.done:
            kept.power = record.read_power(power_log) if power_log.exists() else {}
            kept.save()
        result.passes.append(pass_entry("trials", [], began, 0, stopped_by))
