"""The second pass of a capture: plan it from the trace, and run the workload under ncu."""

import re
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from kpipe import database, units
from kpipe.errors import KpipeError
from kpipe.launchers import ncu, nsys
from kpipe.launchers.processes import Stop
from kpipe.launchers.tools import Tool
from kpipe.models import attribution, planning
from kpipe.models.workspace import Workspace
from kpipe.options import Options
from kpipe.readers.facts import Facts
from kpipe.store import graph
from kpipe.store.run import Run

STALL_S = 120


@dataclass(frozen=True)
class Request:
    kernels: list[str]
    cover: float
    budget_s: float
    bounds: nsys.Bounds
    extra: list[str]


@dataclass(frozen=True)
class Planned:
    command: list[str]
    plan: planning.Plan | None  # None where the user's own filters decide
    description: str


def _is_api(bounds: nsys.Bounds) -> bool:
    return (bounds.capture_range or "").lower().startswith("cudaprofiler")


def _start_stop(bounds: nsys.Bounds) -> ncu.Arguments:
    """ncu must heed cudaProfilerStart exactly when nsys did."""
    return [("--profile-from-start", "off")] if _is_api(bounds) else [("--disable-profiler-start-stop",)]


def _ranges(paths: list[dict[str, Any]], wanted: Sequence[str]) -> ncu.Arguments:
    """ncu sees each domain's stack by itself, so a path is given as far up as it stays in one domain."""
    found = []
    for name in wanted:
        for row in (paths[each] for each in attribution.matching_paths(paths, [name])):
            names, above = [row["name"]], row
            for _ in range(0 if name == row["name"] else name.count("/")):
                if (
                    above["parent_path_id"] is None
                    or (above := paths[above["parent_path_id"]])["domain"] != row["domain"]
                ):
                    break
                names.insert(0, above["name"])
            found.append((row["domain"], names, row["kind"] == "push_pop"))
    return ncu.range_filter(found)


def preview(tool: Tool, output: Path, request: Request, ranges: Sequence[str]) -> list[str]:
    """The command as far as it can be known without a trace."""
    filters = ncu.range_filter([(None, name.split("/"), push_pop) for name in ranges for push_pop in (True, False)])
    if request.kernels:
        filters += [("--kernel-name-base", "demangled"), ("--kernel-name", "regex:" + "|".join(request.kernels))]
    return ncu.command(tool, output, ncu.metrics(tool, None), _start_stop(request.bounds) + filters, request.extra)


def prepare(tool: Tool, run: Run, output: Path, request: Request, options: Options) -> Planned | None:
    """None when the trace has nothing to profile. A --kernel that matches nothing is a KpipeError."""
    sources = [
        Facts.load(run.path / "facts" / entry["facts"]) for entry in run.manifest["inputs"] if entry["kind"] == "trace"
    ]
    bounds = request.bounds
    with tempfile.TemporaryDirectory(prefix="kpipe-") as scratch, database.connect() as connection:
        space = Workspace(connection, sources, replace(options, planned_launches=[]))
        graph.build(space, Path(scratch), lambda _: None, only=["_attribution", "_labels"])
        most = max(1, int(request.budget_s / ncu.SECONDS_A_LAUNCH))
        plan = planning.plan(space, request.kernels, request.cover, most, not (bounds.capture_range or bounds.delay_s))
        if plan is None:
            return None
        paths = space.records("FROM _paths ORDER BY path_id")
        chip = space.rows("SELECT min(chip) FROM _cards WHERE chosen")[0][0]
    filters = _start_stop(bounds) + _ranges(paths, options.ranges)
    if bounds.capture_range and not _is_api(bounds) and not options.ranges:
        try:
            filters += _ranges(paths, [bounds.capture_range])
        except KpipeError:  # nsys does not always record the range that started it
            filters += ncu.range_filter([(None, [bounds.capture_range], push_pop) for push_pop in (True, False)])
    if plan.device is not None:
        filters.append(("--devices", str(plan.device)))
    metrics = ncu.metrics(tool, chip)
    if ncu.has_own_filter(request.extra):
        if request.kernels:
            filters += [("--kernel-name-base", "mangled"), ("--kernel-name", f"regex:{ncu.name_filter(plan.names)}")]
        return Planned(
            ncu.command(tool, output, metrics, filters, request.extra), None, "the launches that --ncu-arg selects"
        )
    filters += ncu.launch_filter(plan.names, plan.invocations, plan.skip, len(plan.launches))
    seconds = plan.last_ns / 1e9 + ncu.SECONDS_A_LAUNCH * len(plan.launches)
    description = (
        f"{units.count(len(plan.launches), 'launch')} of {units.count(len(plan.names), 'kernel')}"
        + (f" from a repeating step of {plan.step:,}" if plan.step else "")
        + f", to cover {units.percent(plan.cover)} of the kernel time, in about {seconds:.0f} s"
    )
    return Planned(ncu.command(tool, output, metrics, filters, request.extra), plan, description)


class Watch:
    """Follows ncu's log, and says when to stop it. The budget starts with the first profile, after any set-up."""

    def __init__(
        self, log: Path, planned: Planned, traced_s: float, budget_s: float, stop: Stop, show: Callable[[str], None]
    ):
        self._log, self._budget_s, self._stop, self._show = log, budget_s, stop, show
        self._total = f" of {len(planned.plan.launches)}" if planned.plan else ""
        # Unprofiled launches are slower under ncu, and a replay is silent while it saves a large card's memory.
        self._patience_s = STALL_S + 3 * (planned.plan.last_ns / 1e9 if planned.plan else traced_s)
        self._read, self._profiled = 0, 0
        self._first: float | None = None
        self._latest = time.monotonic()

    def __call__(self) -> str | None:
        now = time.monotonic()
        with self._log.open("rb") as log:
            log.seek(self._read)
            lines = log.read().rpartition(b"\n")
        self._read += len(lines[0]) + len(lines[1])
        if done := len(re.findall(rb"100% - \d+ pass", lines[0])):
            self._profiled, self._first, self._latest = self._profiled + done, self._first or now, now
        self._show(f"ncu has profiled {self._profiled}{self._total} launches")
        if self._first and now - self._first > self._budget_s:
            return "--counter-budget"
        return "no progress" if now - self._latest > self._patience_s else self._stop.reason
