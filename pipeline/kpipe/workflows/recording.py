"""One capture on this machine: check, record the trace and power, then the counters, then analyse."""

import json
import os
import shlex
import shutil
import socket
import stat
import subprocess
import sys
import time
import uuid
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from kpipe.device import nvml
from kpipe.diagnose import environment, logs, probes
from kpipe.errors import Finding, KpipeError, Severity
from kpipe.launchers import ncu, nsys, processes, ranks, tools
from kpipe.options import Options
from kpipe.store import folder
from kpipe.store.run import Run
from kpipe.views import progress
from kpipe.workflows import analysis, counter_pass, job

_LEAST_FREE_BYTES = 20 << 20


@dataclass(frozen=True)
class Settings:
    command: list[str]
    output: Path | None
    counters: counter_pass.Request
    with_counters: bool = True
    with_power: bool = True
    require: list[str] = field(default_factory=list)
    gpus: list[str] = field(default_factory=list)
    shapes: bool = False
    build: str | None = None
    timeout_s: float | None = None
    nsys_args: list[str] = field(default_factory=list)
    analysis: dict[str, Any] = field(default_factory=dict)  # fields of Options

    @property
    def name(self) -> str:
        """After the script or module, not the interpreter or launcher."""
        words = self.command
        script = next((Path(word).stem for word in words if word.endswith((".py", ".sh", ".jl"))), None)
        module = words[words.index("-m") + 1].rpartition(".")[2] if "-m" in words[:3] and words[-1] != "-m" else None
        return module or script or Path(words[0]).name


def default_output(name: str) -> Path:
    return next(path for path in folder.default_names(name) if not path.exists())


def dry_run(settings: Settings) -> list[str]:
    """The commands, as a shell would take them."""
    raw = (settings.output or default_output(settings.name)) / "raw"
    lines = [settings.build] if settings.build else []
    if settings.with_power:
        try:
            uuids = probes.choose_cards(settings.gpus)
        except KpipeError:
            uuids = []
        lines.append(shlex.join(processes.module_command("kpipe.device.sampler", raw / "power.csv", *uuids)))
    tool = tools.find("nsys")
    prefix = nsys.command(
        tool,
        tool.flags("profile"),
        raw / "trace",
        "kpipe",
        settings.counters.bounds,
        settings.shapes,
        settings.nsys_args,
    )
    lines.append(shlex.join([*prefix, *settings.command]))
    if settings.with_counters:
        if found := tools.installed("ncu"):
            prefix = counter_pass.preview(
                found[0], raw / "counters", settings.counters, settings.analysis.get("ranges", [])
            )
            lines += [
                "# The trace will narrow this to a few launches of each kernel.",
                shlex.join([*prefix, *settings.command]),
            ]
        else:
            lines.append(f"# ncu was not found. {tools.how_to_get('ncu')}")
    return lines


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


def _stdin_has_data() -> bool:
    try:
        mode = os.fstat(0).st_mode
    except OSError:
        return False
    return stat.S_ISFIFO(mode) or stat.S_ISREG(mode)


class Capture:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.rank = ranks.this_rank()
        self.where = environment.detect()
        self.stop = processes.Stop()
        self.token = f"kpipe{uuid.uuid4().hex[:12]}"
        self.nsys = tools.find("nsys")
        self.ncu: tools.Tool | None = None
        self.uuids: list[str] | None = None  # of the cards to sample, if that is possible
        shared_name = self.rank and next(folder.default_names(f"{settings.name}-{self.rank.job}"))
        self.path = settings.output or shared_name or default_output(settings.name)
        self.raw = self.path / "raw"
        self.suffix = f"-rank{self.rank.number}" if self.rank else ""
        self.manifest: folder.Manifest = folder.new_manifest()
        self.manifest |= {
            "command": settings.command,
            "status": "recording",
            "exit_status": None,
        }
        self.manifest |= {"options": dict(settings.analysis), "tools": {"nsys": self.nsys.version}}

    def note(self, code: str, severity: Severity, message: str, remedy: str) -> None:
        self.manifest["findings"].append(asdict(Finding(code, severity, message, remedy)))

    def do_without(self, part: str, verdict: probes.Verdict) -> None:
        if part in self.settings.require:
            raise KpipeError(f"--require {part}: {verdict.detail} {verdict.remedy}")
        progress.say(f"no {part}: {verdict.detail}")
        self.note(verdict.code, "warning", f"No {part} could be recorded. {verdict.detail}", verdict.remedy)

    def nsys_command(self) -> list[str]:
        settings, output = self.settings, self.raw / f"trace{self.suffix}"
        bounds = settings.counters.bounds
        return nsys.command(
            self.nsys, self.nsys.flags("profile"), output, self.token, bounds, settings.shapes, settings.nsys_args
        )

    def check(self) -> None:
        """Everything that can fail before the workload has cost any time."""
        settings = self.settings
        if self.rank:
            job.check_output(self.path, self.rank)
        else:
            folder.check_output(self.path)
            if self.raw.exists():
                raise KpipeError(
                    f"{self.path} already holds a capture, which is never written over. Choose another folder with -o."
                )
        existing = next(path for path in (self.path, *self.path.absolute().parents) if path.exists())
        if not existing.is_dir() or not os.access(existing, os.W_OK | os.X_OK):
            raise KpipeError(f"{self.path} cannot be written: {existing} is not a writable folder")
        if shutil.disk_usage(existing).free < _LEAST_FREE_BYTES:
            raise KpipeError(f"{self.path} cannot be written: its disk is full")
        self.nsys_command()
        if any(
            word.encode(errors="replace").decode() != word for word in [*settings.command, str(self.raw.absolute())]
        ):
            raise KpipeError("nsys takes only UTF-8 in the command and the output's path. Put the command in a script.")

        chosen = probes.choose_cards(settings.gpus) if settings.gpus else []
        if chosen:
            self.manifest["options"]["gpus"] = chosen
        if settings.with_power:
            if (verdict := probes.power(self.where)).available:
                # One rank samples for its whole node, whichever cards the launcher showed it.
                self.uuids = chosen or ([] if self.rank else probes.choose_cards([]))
                self.manifest["tools"]["driver"] = nvml.driver_version()
            else:
                self.do_without("power", verdict)
        if settings.with_counters and self.rank:
            remedy = "Capture one process by itself, and add its raw/counters.ncu-rep with `kpipe analyze RUN FILE`."
            self.do_without(
                "counters",
                probes.Verdict(
                    False, "A launcher's ranks cannot be run a second time.", "counters_under_launcher", remedy
                ),
            )
        elif settings.with_counters:
            if (verdict := probes.counters(self.where, settings.command, chosen[0] if chosen else None)).available:
                self.ncu = tools.find("ncu")
                self.manifest["tools"]["ncu"] = self.ncu.version
                ncu.check_extra(self.ncu, settings.counters.extra)
            else:
                self.do_without("counters", verdict)
        if settings.build and not self.rank:
            _build(settings.build)
        if not shutil.which(settings.command[0]):
            hint = (
                f" Did you mean ./{settings.command[0]}?"
                if Path(settings.command[0]).is_file() and "/" not in settings.command[0]
                else ""
            )
            raise KpipeError(f"{settings.command[0]}: no such program, or it is not executable.{hint}")

    def record_pass(self, tool: str, command: Sequence[str], outcome: processes.Outcome, began: float) -> None:
        described = {"tool": tool, "command": list(command), "seconds": round(time.monotonic() - began, 2)}
        self.manifest["passes"].append(described | {"exit_status": outcome.status, "stopped_by": outcome.stopped})

    def trace(self, variables: dict[str, str]) -> None:
        sampler = None
        log = (
            job.claim_sampling(self.raw, self.rank) if self.rank and self.uuids is not None else self.raw / "power.csv"
        )
        if self.uuids is not None and log:
            try:
                sampler = processes.Sampler(log, self.uuids)
            except KpipeError as error:
                self.do_without("power", probes.explained(str(error), "The sampler did not start", self.where))
        if not self.rank or self.rank.number == 0:
            again = " It will run a second time under ncu, for counters (--no-counters skips that)." if self.ncu else ""
            progress.say(f"running the workload under nsys{', and sampling power' if sampler else ''}.{again}")
        began, command, nsys_log = time.monotonic(), self.nsys_command(), self.raw / f"nsys{self.suffix}.log"
        try:
            outcome = processes.run_nsys(command, self.settings.command, nsys_log, variables, self.stop)
            if self.rank:
                job.finish_on_node(self.raw, self.rank, wait=bool(sampler), stop=self.stop)
        finally:
            if sampler and (failure := sampler.stop()):
                self.note(
                    "sampler_failed", "warning", f"The power sampler stopped early: {failure}", "Run `kpipe doctor`."
                )
        self.record_pass("nsys", command, outcome, began)
        self.manifest["exit_status"] = self.stop.exit_status if outcome.stopped else outcome.status
        who = f"Rank {self.rank.number}" if self.rank else "The workload"
        if outcome.stopped:
            self.note("interrupted", "warning", f"{who} was stopped by {outcome.stopped}, so the run is partial.", "")
        elif outcome.status:
            remedy = logs.remedy("workload_crashed", self.where.kinds)
            self.note(
                "workload_failed", "error", f"{who} ended with status {outcome.status}, so the run is partial.", remedy
            )
        if not any(self.raw.glob(f"trace{self.suffix}.*")):
            verdict = probes.explained(nsys_log.read_text(errors="replace"), "nsys wrote no report", self.where)
            self.note(verdict.code, "error", verdict.detail, verdict.remedy)
            self.manifest["exit_status"] = self.manifest["exit_status"] or 1

    def analyse(self) -> Run:
        """A cut that the trace cannot give must not cost the capture: it is dropped, with a finding."""
        while True:
            folder.write_manifest(self.path, self.manifest)
            try:
                with progress.status() as on_stage:
                    run = analysis.analyze_files([self.path], None, {}, analysis.Resources(on_stage=on_stage))
            except KpipeError as error:
                options = self.manifest["options"]
                cut = next((names for flag, names in _CUTS.items() if str(error).startswith(flag)), [])
                if not any(name in options for name in cut):
                    raise KpipeError(
                        f"{error}\nWhat was recorded is in {self.raw}; `kpipe analyze {self.path}` tries again."
                    ) from error
                self.manifest["options"] = {name: value for name, value in options.items() if name not in cut}
                self.note(
                    "filter_unmatched",
                    "error",
                    str(error),
                    "The tables hold the whole trace; `kpipe analyze RUN` can cut them.",
                )
                self.manifest["exit_status"], self.ncu = self.manifest["exit_status"] or 1, None
            else:
                self.manifest = run.manifest
                return run

    def count(self, tool: tools.Tool, run: Run, variables: dict[str, str]) -> None:
        request, log = self.settings.counters, self.raw / "ncu.log"
        try:
            planned = counter_pass.prepare(
                tool, run, self.raw / "counters", request, Options(**run.manifest["options"])
            )
        except KpipeError as error:
            self.note(
                "filter_unmatched", "error", str(error), "The ncu pass was skipped. Capture again with one of those."
            )
            self.manifest["exit_status"] = 1
            return
        if planned is None:
            self.note(
                "nothing_to_profile",
                "info",
                "The ncu pass was skipped: no kernel that it can profile was selected.",
                "NCCL's kernels are left out, as they hang ncu.",
            )
            return
        progress.say(f"running the workload a second time, under ncu: {planned.description}.")
        if _stdin_has_data():
            message = (
                "The workload's standard input was a pipe or a file, and its second run, under ncu, got none of it."
            )
            self.note("stdin_not_replayed", "info", message, "If it needs that input, use `sh -c 'COMMAND < FILE'`.")
        self.manifest["options"]["planned_launches"] = planned.plan.launches if planned.plan else []
        folder.write_manifest(self.path, self.manifest | {"status": "recording"})
        began = time.monotonic()
        with progress.status() as show:
            watch = counter_pass.Watch(
                log, planned, self.manifest["passes"][0]["seconds"], request.budget_s, self.stop, show
            )
            outcome = processes.run_watched([*planned.command, *self.settings.command], log, variables, watch)
        self.record_pass("ncu", planned.command, outcome, began)
        if outcome.stopped:
            remedy = {
                "--counter-budget": "Raise it, or narrow the pass with --kernel.",
                "no progress": logs.remedy("ncu_hang", []),
            }
            self.note(
                "counters_stopped",
                "warning",
                f"The ncu pass was stopped ({outcome.stopped}); what it had is kept.",
                remedy.get(outcome.stopped, ""),
            )
            if outcome.stopped == self.stop.reason:
                self.manifest |= {"exit_status": self.stop.exit_status, "status": "partial"}
        elif not (self.raw / "counters.ncu-rep").exists():
            verdict = probes.explained(
                log.read_text(errors="replace"), "ncu wrote no report", self.where, self.settings.command
            )
            self.note(
                verdict.code, "warning", f"No counters could be recorded. {verdict.detail} See {log}.", verdict.remedy
            )

    def run(self) -> Run | None:
        """The run; None for a rank that leaves the analysis to another."""
        self.check()
        self.raw.mkdir(parents=True, exist_ok=bool(self.rank))
        self.note(
            "raw_has_environment",
            "info",
            "The Nsight reports in raw/ hold this shell's environment variables, secrets included.",
            "Share the tables, page or exports: they hold none.",
        )
        if self.rank:
            job.join(self.path, self.rank, self.manifest)
        else:
            folder.write_manifest(self.path, self.manifest)
        self.stop = processes.Stop(self.settings.timeout_s)
        with self.stop.listening(), processes.guarded(self.nsys.path, self.token) as variables:
            self.trace(variables)
            if self.rank:
                (self.raw / f"rank{self.rank.number}.json").write_text(
                    json.dumps({"host": socket.gethostname()} | self.manifest)
                )
                if not (merged := job.merge_if_last(self.raw, self.rank)):
                    return None
                own_status, self.manifest = self.manifest["exit_status"], merged
            self.manifest["status"] = "complete" if self.manifest["exit_status"] == 0 else "partial"
            if self.stop.signal:
                progress.say("saving what was recorded")
            run = self.analyse()
            if self.rank:
                self.manifest = self.manifest | {"exit_status": own_status}
            elif self.ncu and self.manifest["exit_status"] == 0 and not self.stop.reason:
                self.count(self.ncu, run, variables)
                run = self.analyse()
        return run


_CUTS = {"--range": ["ranges"], "--start": ["start_ns", "end_ns"], "--gpus": ["gpus"]}
