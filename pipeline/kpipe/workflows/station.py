"""The steps of a capture that need the GPU: check, trace and count.

A remote capture runs this module on a machine that has only Python and Nsight, so it and all that it imports must
do with the standard library of Python 3.10, and pynvml.
"""

import os
import shutil
import stat
import subprocess
import sys
import time
import uuid
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from kpipe.device import limits, nvml
from kpipe.diagnose import environment, logs, probes
from kpipe.errors import KpipeError
from kpipe.launchers import ncu, nsys, processes, tools
from kpipe.launchers.ranks import Rank
from kpipe.views import progress
from kpipe.workflows import job
from kpipe.workflows.capture_settings import CounterOrder, Notes, Settings


def _build(command: str) -> None:
    progress.say(f"building: {command}")
    output = []
    with subprocess.Popen(
        command,
        shell=True,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    ) as process:
        for line in process.stdout or ():
            sys.stderr.write(line)
            output.append(line)
    if process.returncode:
        missing = logs.missing_libraries("".join(output))
        hint = f" The linker lacks a library: add {' '.join(missing)}." if missing else ""
        raise KpipeError(f"--build failed with status {process.returncode}, so nothing was captured.{hint}")


def stdin_has_data() -> bool:
    try:
        mode = os.fstat(0).st_mode
    except OSError:
        return False
    return stat.S_ISFIFO(mode) or stat.S_ISREG(mode)


def _pass(tool: str, command: Sequence[str], outcome: processes.Outcome, began: float) -> dict[str, object]:
    described = {"tool": tool, "command": list(command), "seconds": round(time.monotonic() - began, 2)}
    return described | {"exit_status": outcome.status, "stopped_by": outcome.stopped}


class Station:
    """Records into the folder `raw`, which exists from `trace` on. Whatever it starts or sets, `stack` undoes."""

    def __init__(self, settings: Settings, raw: Path, stop: processes.Stop, stack: ExitStack, rank: Rank | None = None):
        self._settings, self._raw, self._stop, self._stack, self._rank = settings, raw, stop, stack, rank
        self._where = environment.detect()
        self._token = f"kpipe{uuid.uuid4().hex[:12]}"
        self._suffix = f"-rank{rank.number}" if rank else ""
        self._nsys = tools.find("nsys")
        self._ncu: tools.Tool | None = None
        self._sampled: list[str] | None = None  # the cards' UUIDs, if sampling is possible
        self._variables: dict[str, str] = {}

    def _do_without(self, part: str, verdict: probes.Verdict, notes: Notes) -> None:
        if part in self._settings.require:
            raise KpipeError(f"--require {part}: {verdict.detail} {verdict.remedy}")
        progress.say(f"no {part}: {verdict.detail}")
        notes.add(verdict.code, "warning", f"No {part} could be recorded. {verdict.detail}", verdict.remedy)

    def _nsys_command(self) -> list[str]:
        settings, output = self._settings, self._raw / f"trace{self._suffix}"
        return nsys.command(self._nsys, output, self._token, settings.bounds, settings.shapes, settings.nsys_args)

    def _check_power(self, notes: Notes) -> None:
        if (verdict := probes.power(self._where)).available:
            # One rank samples for its whole node, whichever cards the launcher showed it.
            self._sampled = notes.gpus or ([] if self._rank else probes.choose_cards([]))
            notes.tools["driver"] = nvml.driver_version()
        else:
            self._do_without("power", verdict, notes)

    def _check_counters(self, notes: Notes) -> None:
        if self._rank:
            remedy = "Capture one process by itself, and add its raw/counters.ncu-rep with `kpipe analyze RUN FILE`."
            cause = "A launcher's ranks cannot be run a second time."
            verdict = probes.Verdict(False, cause, "counters_under_launcher", remedy)
        else:
            verdict = probes.counters(self._where, self._settings.command, notes.gpus[0] if notes.gpus else None)
        if verdict.available:
            self._ncu = tools.find("ncu")
            notes.tools["ncu"] = self._ncu.version
            ncu.check_extra(self._ncu, self._settings.ncu_args)
        else:
            self._do_without("counters", verdict, notes)

    def _set_limit(self, watts: float, notes: Notes) -> None:
        chosen = notes.gpus or probes.choose_cards([])
        cards = [card for card in self._stack.enter_context(nvml.cards()) if card.uuid in chosen]
        if not cards:
            raise KpipeError("--power-limits: CUDA sees no card. Run `kpipe doctor`.")
        self._stack.enter_context(limits.sweeping(cards, self._settings.power_limits))(watts)
        if enforced := {card.power_limit_w() or watts for card in cards} - {watts}:
            message = f"{watts:g} W was asked for, and the card enforced {min(enforced):g} W."
            notes.add("limit_not_applied", "warning", message, "Go by summary.power_limit_w.")

    def check(self) -> Notes:
        """Everything that can fail before the workload has cost any time."""
        settings, notes = self._settings, Notes(tools={"nsys": self._nsys.version})
        self._nsys_command()
        if any(
            word.encode(errors="replace").decode() != word for word in [*settings.command, str(self._raw.absolute())]
        ):
            raise KpipeError("nsys takes only UTF-8 in the command and the output's path. Put the command in a script.")
        notes.gpus = probes.choose_cards(settings.gpus) if settings.gpus else []
        if settings.with_power:
            self._check_power(notes)
        if settings.with_counters:
            self._check_counters(notes)
        if settings.power_limit_w:
            self._set_limit(settings.power_limit_w, notes)
        if settings.build:
            _build(settings.build)
        if not shutil.which(program := settings.command[0]):
            hint = f" Did you mean ./{program}?" if Path(program).is_file() and "/" not in program else ""
            raise KpipeError(f"{program}: no such program, or it is not executable.{hint}")
        return notes

    def _start_sampler(self, notes: Notes) -> processes.Sampler | None:
        if self._sampled is None:
            return None
        log = job.claim_sampling(self._raw) if self._rank else self._raw / "power.csv"
        try:
            return processes.Sampler(log, self._sampled) if log else None
        except KpipeError as error:
            self._do_without("power", probes.explained(str(error), "The sampler did not start", self._where), notes)
        return None

    def trace(self) -> Notes:
        notes, rank, stop = Notes(), self._rank, self._stop
        stop.after(self._settings.timeout_s)
        self._variables = self._stack.enter_context(processes.guarded(self._nsys.path, self._token))
        sampler = self._start_sampler(notes)
        if not rank or rank.number == 0:
            again = (
                " It will run a second time under ncu, for counters (--no-counters skips that)." if self._ncu else ""
            )
            progress.say(f"running the workload under nsys{', and sampling power' if sampler else ''}.{again}")
        began, command, log = time.monotonic(), self._nsys_command(), self._raw / f"nsys{self._suffix}.log"
        try:
            outcome = processes.run_nsys(command, self._settings.command, log, self._variables, stop)
            if rank:
                job.finish_on_node(self._raw, rank, wait=bool(sampler), stop=stop)
        finally:
            if sampler and (failure := sampler.stop()):
                notes.add(
                    "sampler_failed", "warning", f"The power sampler stopped early: {failure}", "Run `kpipe doctor`."
                )
        notes.passes.append(_pass("nsys", command, outcome, began))

        notes.exit_status = stop.exit_status if outcome.stopped else 1 if outcome.status is None else outcome.status
        who = f"Rank {rank.number}" if rank else "The workload"
        if outcome.stopped:
            notes.add("interrupted", "warning", f"{who} was stopped by {outcome.stopped}, so the run is partial.")
        elif outcome.status:
            message = f"{who} ended with status {outcome.status}, so the run is partial."
            notes.add("workload_failed", "error", message, logs.remedy("workload_crashed", self._where.kinds))
        said = log.read_text(errors="replace")
        lost = [each.evidence for each in logs.diagnose(said) if each.code == "import_errors"]
        if lost or not any(self._raw.glob(f"trace{self._suffix}.*")):
            verdict = probes.explained(lost[0] if lost else said, "nsys wrote no report", self._where)
            notes.add(verdict.code, "error", verdict.detail, verdict.remedy)
            notes.exit_status = notes.exit_status or 1
        return notes

    def count(self, order: CounterOrder) -> Notes:
        assert self._ncu
        settings, notes, log = self._settings, Notes(), self._raw / "ncu.log"
        metrics = ncu.metrics(self._ncu, order.chip)
        command = ncu.command(self._ncu, self._raw / "counters", metrics, order.filters, settings.ncu_args)
        if stdin_has_data():
            message = "The workload's standard input was a pipe or a file, and its run under ncu got none of it."
            notes.add("stdin_not_replayed", "info", message, "If it needs that input, use `sh -c 'COMMAND < FILE'`.")
        began = time.monotonic()
        with progress.status() as show:
            watch = ncu.Watch(log, order.launches, order.reached_s, settings.counter_budget_s, show)
            outcome = processes.run_watched(
                [*command, *settings.command], log, self._variables, lambda: self._stop.reason or watch.why_stop()
            )
        notes.passes.append(_pass("ncu", command, outcome, began))

        if outcome.stopped:
            remedy = {
                "--counter-budget": "Raise it, or narrow the pass with --kernel.",
                "no progress": logs.remedy("ncu_hang", []),
            }.get(outcome.stopped, "")
            message = f"The ncu pass was stopped ({outcome.stopped}); what it had is kept."
            notes.add("counters_stopped", "warning", message, remedy)
            notes.exit_status = 0 if remedy else self._stop.exit_status
        elif not (self._raw / "counters.ncu-rep").exists():
            said = log.read_text(errors="replace")
            verdict = probes.explained(said, "ncu wrote no report", self._where, settings.command)
            message = f"No counters could be recorded. {verdict.detail} See raw/{log.name}."
            notes.add(verdict.code, "warning", message, verdict.remedy)
        return notes
