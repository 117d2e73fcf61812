"""The second pass of a capture: what ncu is to profile, planned from the trace."""

import math
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from kpipe import database, units
from kpipe.errors import KpipeError
from kpipe.launchers import ncu, nsys
from kpipe.launchers.tools import Tool
from kpipe.models import attribution, planning
from kpipe.models.workspace import Workspace
from kpipe.options import Options
from kpipe.readers.facts import Facts
from kpipe.store import graph
from kpipe.store.run import Run
from kpipe.workflows.capture_settings import CounterOrder, Settings


@dataclass(frozen=True)
class Planned:
    order: CounterOrder
    launches: list[int]  # activity ids, in order; none where the user's own filters decide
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


def preview(tool: Tool, output: Path, settings: Settings) -> list[str]:
    """The command as far as it can be known without a trace."""
    ranges = settings.analysis.get("ranges", [])
    filters = ncu.range_filter([(None, name.split("/"), push_pop) for name in ranges for push_pop in (True, False)])
    if settings.kernels:
        filters += [("--kernel-name-base", "demangled"), ("--kernel-name", "regex:" + "|".join(settings.kernels))]
    return ncu.command(tool, output, ncu.metrics(tool, None), _start_stop(settings.bounds) + filters, settings.ncu_args)


def prepare(run: Run, settings: Settings, options: Options) -> Planned | None:
    """None when the trace has nothing to profile. A --kernel that matches nothing is a KpipeError."""
    sources = [
        Facts.load(run.path / "facts" / entry["facts"]) for entry in run.manifest["inputs"] if entry["kind"] == "trace"
    ]
    bounds = settings.bounds
    with tempfile.TemporaryDirectory(prefix="kpipe-") as scratch, database.connect() as connection:
        space = Workspace.of(
            connection, sources, replace(options, planned_launches=[], start_ns=None, end_ns=None), Path(scratch)
        )
        graph.build(space, Path(scratch), lambda _: None, only=["_attribution", "_labels"])
        most = max(1, int(settings.counter_budget_s / ncu.SECONDS_A_LAUNCH))
        whole_trace = not (bounds.capture_range or bounds.delay_s)
        between = options.start_ns or 0, options.end_ns or math.inf
        plan = planning.plan(space, settings.kernels, settings.cover, most, whole_trace, between)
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
    if ncu.has_own_filter(settings.ncu_args):
        if settings.kernels:
            filters += [("--kernel-name-base", "mangled"), ("--kernel-name", f"regex:{ncu.name_filter(plan.names)}")]
        order = CounterOrder(filters, chip, None, run.manifest["passes"][0]["seconds"])
        return Planned(order, [], "the launches that --ncu-arg selects")

    filters += ncu.launch_filter(plan.names, plan.invocations, plan.skip, len(plan.launches))
    seconds = plan.last_ns / 1e9 + ncu.SECONDS_A_LAUNCH * len(plan.launches)
    description = (
        f"{units.count(len(plan.launches), 'launch')} of {units.count(len(plan.names), 'kernel')}"
        + (f" from a repeating step of {plan.step:,}" if plan.step else "")
        + f", to cover {units.percent(plan.cover)} of the kernel time, in about {seconds:.0f} s"
    )
    return Planned(CounterOrder(filters, chip, len(plan.launches), plan.last_ns / 1e9), plan.launches, description)
