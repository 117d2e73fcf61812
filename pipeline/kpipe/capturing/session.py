"""Runs one capture from start to end: the real run, its analysis, and the later passes that it points to."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast

from kpipe.analysis.build import analyze_files
from kpipe.analysis.run_inputs import Resources
from kpipe.capturing import multi_rank, output, pytorch_hooks
from kpipe.capturing.machine import Machine
from kpipe.capturing.passes import PASSES
from kpipe.capturing.passes.base import Pass, Planning
from kpipe.capturing.process.stop import Stop
from kpipe.capturing.recorder import Recorder
from kpipe.capturing.remote.client import RemoteRecorder
from kpipe.capturing.settings import Hints, PassResult, Settings
from kpipe.core import credentials, database, progress
from kpipe.core.errors import CutError, KpipeError
from kpipe.core.options import StoredOptions
from kpipe.launchers import nsys, ranks
from kpipe.reporting import memory_words
from kpipe.reporting.files import write_page
from kpipe.store import manifest
from kpipe.store.query import querying
from kpipe.store.run import Run

Show = Callable[[Run], None]
_KNOWN_MEMORY = """
SELECT coalesce(max(peak_bytes), 0) AS allocated, coalesce(max(peak_reserved_bytes), 0) AS reserved,
    EXISTS (FROM findings WHERE code = 'out_of_memory') AS has_died
FROM memory_use
"""


@dataclass(frozen=True)
class Result:
    """How a capture ended."""

    path: Path
    run: Run | None  # None for a rank that leaves the analysis to another
    exit_status: int
    signal: int | None
    can_restart: bool  # whether the workload can be started again without harm


def _lacks_trace(run: Run) -> bool:
    """Say whether the trace that was recorded could not be read, or only in part."""
    with querying([run], "FROM findings") as connection:
        lost_events = connection.execute("FROM findings WHERE code = 'import_errors'").fetchall()
    traces = [each for each in run.manifest["inputs"] if each["kind"] == "trace"]
    return bool(lost_events) or not any(Path(each["path"]).name.startswith("trace") for each in traces)


def _has_memory_changed(run: Run) -> bool:
    """Say whether the program has died of its memory, or has taken more, since the run was analysed."""
    logs = pytorch_hooks.read_logs(run.path / "raw", "*")
    with querying([run]) as connection:
        (known,) = database.rows(connection, _KNOWN_MEMORY)
    peaks = [(log.get("peak_memory_bytes", 0), log.get("memory", {}).get("peak_reserved_bytes", 0)) for log in logs]
    has_risen = any(allocated > known["allocated"] or reserved > known["reserved"] for allocated, reserved in peaks)
    return has_risen or (any("out_of_memory" in log for log in logs) and not known["has_died"])


class Session:
    """One capture. The recorder does what needs the GPU, and the session keeps the run's folder and manifest."""

    def __init__(self, settings: Settings, path: Path, rank: ranks.Rank | None, show: Show | None) -> None:
        self.settings, self.path, self.rank, self._show = settings, path, rank, show
        self.raw = path / "raw"
        self.stop, self.hints = Stop(), Hints()
        self._credentials = credentials.in_command([*settings.command, *settings.nsys_args])
        self.manifest = manifest.new()
        command = credentials.masked_command(settings.command)
        self.manifest.update({"command": command, "status": "recording", "exit_status": 0})
        self.manifest["options"] = settings.analysis.copy()
        self._recorder: Recorder | RemoteRecorder
        self._run: Run
        self._has_new_recordings = True  # these two say what has come since the last analysis
        self._has_postscript = False
        self._skipped: list[str] = []  # what the lack of a sandbox has cost
        self._shown_findings: int | None = None  # how many of its own the capture had when the screen appeared

    def _keep(self, result: PassResult) -> None:
        """Add what a step reports to the manifest, less any credential. The first exit status other than 0 stands."""
        for entry in result.passes:
            entry["command"] = credentials.masked_command(entry["command"], self._credentials)
        for found in result.findings:
            found["message"] = credentials.masked(found["message"], self._credentials)
            found["remedy"] = credentials.masked(found["remedy"], self._credentials)
        self.manifest["findings"] += result.findings
        self.manifest["passes"] += result.passes
        self.manifest["tools"] |= result.tools
        self.manifest["options"] |= result.options
        self.manifest["exit_status"] = self.manifest["exit_status"] or result.exit_status
        self.hints = replace(self.hints, **result.hints)
        self._has_new_recordings |= bool(result.passes)
        self._has_postscript |= bool(result.findings)

    def _report(self, name: str, exit_status: int = 0, **values: object) -> None:
        result = PassResult(exit_status=exit_status)
        result.report(name, **values)
        self._keep(result)

    def _begin(self) -> None:
        """Make the folder a run, so that even a killed capture leaves one that can be analysed."""
        if self.rank:
            multi_rank.join(self.path, self.rank, self.manifest)
        else:
            manifest.write(self.path, self.manifest)
        (self.raw / ".gitignore").write_text("*\n")

    def _analyse(self) -> None:
        """Analyse what is new. A cut that selects nothing must not cost the capture, so it is dropped."""
        if not self._has_new_recordings and not self._has_postscript:
            return
        manifest.write(self.path, self.manifest)
        try:
            with progress.status(is_wanted=not self._recorder.is_running()) as on_stage:
                resources = Resources(on_stage=on_stage, is_postscript=not self._has_new_recordings)
                self._run = analyze_files([self.path], None, {}, resources)
        except KpipeError as error:
            at_fault = error.options if isinstance(error, CutError) else ()
            options = self.manifest["options"]
            if not any(name in options for name in at_fault):
                manifest.write(self.path, self.manifest | {"status": "recording"})
                again = f"What was recorded is in {self.raw}; `kpipe analyze {self.path}` tries again."
                raise KpipeError(f"{error}\n{again}") from error
            self.manifest["options"] = cast(StoredOptions, {k: v for k, v in options.items() if k not in at_fault})
            self._report("cut_dropped", exit_status=1, error=str(error))
            return self._analyse()
        finally:
            for report in self.raw.glob("*.nsys-rep"):
                nsys.spare_export(report).unlink(missing_ok=True)
        self.manifest, self._has_new_recordings, self._has_postscript = self._run.manifest, False, False
        if not self.manifest["exit_status"] and _lacks_trace(self._run):
            self.manifest.update({"status": "partial", "exit_status": 1})
            manifest.write(self.path, self.manifest)

    # The real run

    def _merge_ranks(self, rank: ranks.Rank) -> bool:
        """Say whether this rank is the one to analyse the job. If so, its manifest becomes the whole job's."""
        merged = multi_rank.merge_if_last(self.raw, rank, self.manifest)
        if merged is None:
            progress.say(f"rank {rank.number} of {rank.size} is recorded; the last to be so analyses {self.path}")
        else:
            self.manifest = merged
        return merged is not None

    def _answer_early(self) -> None:
        """Analyse the trace. If the workload is still running then, the user need not wait for its end."""
        self.manifest["status"] = "partial" if self.manifest["exit_status"] else "complete"
        if self.stop.signal:
            progress.say("saving what was recorded")
        elif self._recorder.is_running():
            progress.say("the trace has enough, and is closed. The workload runs on while it is analysed.")
        self._analyse()
        if self._recorder.is_running():
            self._present()
            progress.say("the workload runs on. Ctrl-C reaches it as usual.")

    def _finish_real_run(self, is_analysed_here: bool) -> int:
        """Wait for the workload, and return a failure that came after the trace was closed."""
        result = self._recorder.finish()
        self._keep(result)
        self.manifest["exit_status"] = result.exit_status or self.manifest["exit_status"]
        if is_analysed_here:  # the hook logs the peak of memory at the very end
            logs = (each for each in self.manifest["inputs"] if each["kind"] == "program")
            self._has_postscript |= any((self.path / each["path"]).stat().st_size != each["size"] for each in logs)
            self._has_new_recordings |= _has_memory_changed(self._run)
        return result.exit_status

    # The later passes

    def _run_later_pass(self, kind: type[Pass]) -> None:
        planning = Planning(self.settings, self._run, self.hints, PassResult())
        is_wanted = kind.is_wanted(planning)
        self._keep(planning.result)
        if not is_wanted:
            return
        self._keep(checked := self._recorder.check(kind.name))
        if not checked.is_possible:
            return
        if self.hints.sandbox_obstacle:
            self._skipped.append(kind.gives)
            return
        planning = replace(planning, hints=self.hints, result=PassResult())
        request = kind.plan(planning)
        self._keep(planning.result)
        if request is not None:
            manifest.write(self.path, self.manifest | {"status": "recording"})
            self._keep(result := self._recorder.run(kind.name, request))
            self.manifest["status"] = "partial" if result.exit_status else "complete"
            self._analyse()

    def _run_later_passes(self) -> None:
        for kind in PASSES[1:]:
            if not self.manifest["exit_status"] and not self.stop.reason:
                self._run_later_pass(kind)
        if self.hints.sandbox_obstacle and self.settings.is_real and len(self.settings.power_limits) > 1:
            self._skipped.append("the other power limits")
        if self._skipped:
            self._report("no_sandbox", skipped=", and ".join(self._skipped), cause=self.hints.sandbox_obstacle)

    # The end

    def _present(self) -> None:
        """Write the page, and show the screen. If that has appeared before, say only what is new."""
        if self.settings.report:
            write_page(self._run)
        if self._shown_findings is None:
            self._shown_findings = len(self.manifest["findings"])
            if self._show:
                self._show(self._run)
            return
        for found in self.manifest["findings"][self._shown_findings :]:
            progress.say(f"{found['message']} {found['remedy']}".strip())
        with querying([self._run]) as connection:
            use = memory_words.fullest(connection)
            for death in database.rows(connection, "FROM findings WHERE code = 'out_of_memory'"):
                progress.say(f"{death['message']} {death['remedy']}")
        peak = f" {', '.join(memory_words.headline(use))}." if use and not use["is_early"] else ""
        progress.say(f"the capture is complete.{peak} `kpipe show {self.path}` has the final figures.")

    def _exit_status(self, of_passes: int) -> int:
        if of_passes or self.stop.signal:
            return of_passes or self.stop.exit_status
        has_counters = any(entry["kind"] == "counters" for entry in self.manifest["inputs"])
        return 1 if "counters" in self.settings.require and not has_counters else 0

    def _record(self) -> Result:
        own_status, is_analysed_here = 0, False
        try:
            self._keep(self._recorder.run(PASSES[0].name, {}))
            own_status = self.manifest["exit_status"]
            if not self.rank or self._merge_ranks(self.rank):
                self._answer_early()
                is_analysed_here = True
        except Exception as error:
            if self._recorder.is_running():
                progress.say(f"the capture has failed, and the workload runs on: {error}")
            raise
        finally:  # whatever went wrong here must not end the workload
            own_status = self._finish_real_run(is_analysed_here) or own_status
        if is_analysed_here:
            self._run_later_passes()
            self._analyse()
            self._present()
        status = self._exit_status(own_status if self.rank else self.manifest["exit_status"])
        run = self._run if is_analysed_here else None
        return Result(self.path, run, status, self.stop.signal, can_restart=not self.hints.sandbox_obstacle)

    def run(self) -> Result:
        """Check everything that can be checked, and then capture."""
        with ExitStack() as stack:
            if self.settings.on:
                self._recorder = RemoteRecorder(self.settings, self.raw, self.stop, stack)
            else:
                self._recorder = Recorder(Machine(self.settings, self.raw, self.stop, stack, self.rank))
            self._keep(self._recorder.prepare())
            self._begin()
            with self.stop.listening():
                return self._record()


def _capture(settings: Settings, show: Show | None) -> Result:
    rank = None if settings.on else ranks.this_rank()
    if rank and settings.is_tuning:
        raise KpipeError("tuning starts all ranks itself, on one machine: use `kpipe tune -- torchrun …`")
    if rank and (settings.build or settings.power_limits):
        raise KpipeError("under srun or mpirun every rank would do --build and --power-limits: do those beforehand")
    path = output.path_of(settings, rank)
    try:
        with output.claimed(settings, rank) as path:
            return Session(settings, path, rank, show).run()
    except OSError as error:
        message = f"{path} could not be written: {error}."
        if (path / "raw").exists():
            message += f" What was recorded is kept: once there is room, run `kpipe analyze {path}`."
        raise KpipeError(message) from error


def captures(settings: Settings, show: Show | None = None) -> Iterator[Result]:
    """Capture once, or once at each power limit until a capture fails. `show` gets each run once, early."""
    sweep = [replace(settings, power_limit_w=watts) for watts in settings.power_limits]
    for each in sweep:
        output.check(output.path_of(each))
    for number, each in enumerate(sweep or [settings]):
        is_built = number > 0 and not each.on  # a remote capture gets a new copy of the folder each time
        result = _capture(replace(each, build=None) if is_built else each, show)
        yield result
        if result.exit_status or not result.can_restart:
            return
