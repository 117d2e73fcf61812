"""One capture from start to end: its folder, the station's steps, and the analyses between and after them."""

import os
import shutil
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from kpipe.errors import KpipeError
from kpipe.launchers import processes, ranks
from kpipe.options import Options
from kpipe.store import folder
from kpipe.store.run import Run
from kpipe.views import progress
from kpipe.workflows import analysis, counter_pass, job, sharing
from kpipe.workflows.capture_settings import Notes, Settings
from kpipe.workflows.remote import RemoteStation
from kpipe.workflows.station import Station

_LEAST_FREE_BYTES = 20 << 20
_CUTS = {"--range": ["ranges"], "--start": ["start_ns", "end_ns"], "--gpus": ["gpus"]}


@dataclass(frozen=True)
class Result:
    run: Run | None  # None for a rank that leaves the analysis to another
    exit_status: int
    signal: int | None


def output_of(settings: Settings, rank: ranks.Rank | None = None) -> Path:
    limit = f"-{settings.power_limit_w:g}w" if settings.power_limit_w else ""
    if settings.output:
        return Path(str(Path(settings.output)) + limit)
    if rank:
        return next(folder.default_names(f"{settings.name}-{rank.job}"))
    return next(path for path in folder.default_names(settings.name + limit) if not path.exists())


def check_output(path: Path, rank: ranks.Rank | None = None) -> None:
    if rank:
        job.check_output(path, rank)
    else:
        folder.check_output(path)
        if (path / "raw").exists():
            raise KpipeError(f"{path} already holds a capture, which is never written over. Choose another with -o.")
    existing = next(each for each in (path, *path.absolute().parents) if each.exists())
    if not existing.is_dir() or not os.access(existing, os.W_OK | os.X_OK):
        raise KpipeError(f"{path} cannot be written: {existing} is not a writable folder")
    if shutil.disk_usage(existing).free < _LEAST_FREE_BYTES:
        raise KpipeError(f"{path} cannot be written: its disk is full")


class Capture:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.rank = None if settings.on else ranks.this_rank()
        if self.rank and (settings.build or settings.power_limits):
            raise KpipeError("under srun or mpirun every rank would do --build and --power-limits: do those beforehand")
        self.stop = processes.Stop()
        self.path = output_of(settings, self.rank)
        self.raw = self.path / "raw"
        self.manifest = folder.new_manifest()
        self.manifest |= {"command": settings.command, "status": "recording", "exit_status": 0}
        self.manifest["options"] = dict(settings.analysis)

    def _keep(self, notes: Notes) -> None:
        manifest = self.manifest
        manifest["findings"] += notes.findings
        manifest["passes"] += notes.passes
        manifest["tools"] |= notes.tools
        manifest["exit_status"] = manifest["exit_status"] or notes.exit_status
        if notes.gpus:
            manifest["options"]["gpus"] = notes.gpus

    def _fail(self, error: KpipeError, remedy: str) -> None:
        notes = Notes(exit_status=1)
        notes.add("filter_unmatched", "error", str(error), remedy)
        self._keep(notes)

    def _analyse(self) -> Run:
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
                    again = f"What was recorded is in {self.raw}; `kpipe analyze {self.path}` tries again."
                    raise KpipeError(f"{error}\n{again}") from error
                self.manifest["options"] = {name: value for name, value in options.items() if name not in cut}
                self._fail(error, "The tables hold the whole trace; `kpipe analyze RUN` can cut them.")
            else:
                self.manifest = run.manifest
                return run

    def _count(self, station: Station | RemoteStation, run: Run) -> None:
        try:
            planned = counter_pass.prepare(run, self.settings, Options(**run.manifest["options"]))
        except KpipeError as error:
            self._fail(error, "The ncu pass was skipped. Capture again with one of those.")
            return
        notes = Notes()
        if planned:
            progress.say(f"running the workload a second time, under ncu: {planned.description}.")
            self.manifest["options"]["planned_launches"] = planned.launches
            folder.write_manifest(self.path, self.manifest | {"status": "recording"})
            notes = station.count(planned.order)
            self.manifest["status"] = "partial" if notes.exit_status else "complete"
        else:
            message = "The ncu pass was skipped: no kernel that it can profile was selected."
            notes.add("nothing_to_profile", "info", message, "NCCL's kernels are left out, as they hang ncu.")
        self._keep(notes)

    def _begin(self, notes: Notes) -> None:
        message = "The Nsight reports in raw/ hold the workload's environment variables, secrets included."
        notes.add("raw_has_environment", "info", message, "Share the tables, page or exports: they hold none.")
        self._keep(notes)
        self.raw.mkdir(parents=True, exist_ok=bool(self.rank))
        if self.rank:
            job.join(self.path, self.rank, self.manifest)
        else:
            folder.write_manifest(self.path, self.manifest)

    def _record(self, station: Station | RemoteStation) -> Result:
        self._keep(station.trace())
        own_status = self.manifest["exit_status"]
        if self.rank:
            if not (merged := job.merge_if_last(self.raw, self.rank, self.manifest)):
                return Result(None, own_status, self.stop.signal)
            self.manifest = merged
        self.manifest["status"] = "partial" if self.manifest["exit_status"] else "complete"
        if self.stop.signal:
            progress.say("saving what was recorded")
        run = self._analyse()
        if "ncu" in self.manifest["tools"] and not self.manifest["exit_status"] and not self.stop.reason:
            self._count(station, run)
            run = self._analyse()
        if self.settings.report:
            sharing.report(run)
        counted = any(entry["kind"] == "counters" for entry in run.manifest["inputs"])
        status = own_status if self.rank else self.manifest["exit_status"]
        status = status or (self.stop.exit_status if self.stop.signal else 0)
        return Result(run, status or int("counters" in self.settings.require and not counted), self.stop.signal)

    def run(self) -> Result:
        check_output(self.path, self.rank)
        try:
            with ExitStack() as stack:
                station = (
                    RemoteStation(self.settings, self.raw, self.stop, stack)
                    if self.settings.on
                    else Station(self.settings, self.raw, self.stop, stack, self.rank)
                )
                self._begin(station.check())
                with self.stop.listening():
                    return self._record(station)
        except OSError as error:
            kept = f" What was recorded is kept: once there is room, run `kpipe analyze {self.path}`."
            raise KpipeError(f"{self.path} could not be written: {error}.{kept * self.raw.exists()}") from error
