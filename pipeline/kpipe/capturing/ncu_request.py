"""Turns a trace into the options of the ncu pass."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from kpipe.analysis import running
from kpipe.analysis.arguments import resolve
from kpipe.analysis.attribution.paths import RangePath, matching_paths
from kpipe.capturing import ncu_plan, operator_request
from kpipe.capturing.passes.base import Planning
from kpipe.capturing.settings import Settings
from kpipe.core import database, units
from kpipe.core.arrays import EARLIEST_NS, LATEST_NS
from kpipe.core.errors import CutError, KpipeError
from kpipe.core.options import Options
from kpipe.facts.model import Facts
from kpipe.launchers import ncu, nsys
from kpipe.launchers.tools import Tool
from kpipe.store.query import querying
from kpipe.store.run import Run

_ENOUGH_FROM_SHAPES = 0.9
# Where shapes vary, only the named steps have them. An operator's formula covers its helper kernels too.
_SHARE_WITH_WORK = """
SELECT max(share) AS share FROM (
    SELECT coalesce(sum(l.duration_ns) FILTER (
        operator_id IN (SELECT operator_id FROM operators WHERE work_source IS NOT NULL)
            OR work_id IN (SELECT work_id FROM roofline WHERE work_source IS NOT NULL)
    ), 0) / sum(l.duration_ns) AS share
    FROM launches l LEFT JOIN steps USING (step_id) JOIN kernels USING (kernel_id)
    WHERE category <> 'communication' AND (kind IN ('steady', 'named') OR NOT EXISTS (FROM steps)) GROUP BY kind
)
"""


def is_wanted(planning: Planning) -> bool:
    """Say whether to run ncu. Unless it was asked for, a PyTorch program gets it only where shapes do not suffice."""
    run, asked = planning.run, planning.settings.with_counters
    if asked is not None or not operator_request.is_pytorch(run):
        return asked is not False
    with querying([run]) as connection:
        return (database.rows(connection, _SHARE_WITH_WORK)[0]["share"] or 0) < _ENOUGH_FROM_SHAPES


def _start_stop(bounds: nsys.Bounds) -> ncu.Arguments:
    """Make ncu heed cudaProfilerStart exactly when nsys did."""
    return [("--profile-from-start", "off")] if bounds.by_profiler_api else [("--disable-profiler-start-stop",)]


def _of_either_kind(names: list[str]) -> list[ncu.NvtxRange]:
    return [ncu.NvtxRange(None, names, is_push_pop) for is_push_pop in (True, False)]


def _traced_ranges(paths: Sequence[RangePath], name: str) -> list[ncu.NvtxRange]:
    """Find a --range in the trace. ncu sees each domain's stack by itself, so a path stops where its domain does."""
    found = []
    for path_id in matching_paths(paths, name):
        path = outermost = paths[path_id]
        names = [path.name]
        levels_above = 0 if name == path.name else name.count("/")
        for _ in range(levels_above):
            if outermost.parent_path_id is None or paths[outermost.parent_path_id].domain != path.domain:
                break
            outermost = paths[outermost.parent_path_id]
            names.insert(0, outermost.name)
        found.append(ncu.NvtxRange(path.domain, names, path.kind == "push_pop"))
    return found


def _ranges(paths: Sequence[RangePath], wanted: Sequence[str], bounds: nsys.Bounds) -> list[ncu.NvtxRange]:
    """Return the ranges that ncu is to stay inside: those of --range, or else that of --capture-range."""
    if wanted or not bounds.capture_range or bounds.by_profiler_api:
        return [found for name in wanted for found in _traced_ranges(paths, name)]
    try:
        return _traced_ranges(paths, bounds.capture_range)
    except CutError:  # nsys does not always record the range that started it
        return _of_either_kind([bounds.capture_range])


def preview(tool: Tool, output: Path, settings: Settings) -> list[str]:
    """Return ncu's command as far as it can be known without a trace."""
    ranges = [each for name in settings.analysis.get("ranges", []) for each in _of_either_kind(name.split("/"))]
    filters = ncu.target_processes(False) + _start_stop(settings.bounds) + ncu.range_filter(ranges)
    if settings.kernels:
        filters += [("--kernel-name-base", "demangled"), ("--kernel-name", "regex:" + "|".join(settings.kernels))]
        filters += ncu.detail_sections()
    return ncu.command(tool, output, ncu.metrics(tool, None, bool(settings.kernels)), filters, settings.ncu_args)


def _plan(run: Run, options: Options, goal: ncu_plan.Goal) -> ncu_plan.Plan | None:
    """Run as much of the analysis as the plan needs. ncu has no filter by time, so --start and --end do not cut it."""
    traces = [
        Facts.load(run.path / "facts" / entry["facts"]) for entry in run.manifest["inputs"] if entry["kind"] == "trace"
    ]
    options = replace(options, planned_launches=[], start_ns=None, end_ns=None)
    with (
        tempfile.TemporaryDirectory(prefix="kpipe-") as scratch,
        running.build(running.Task(Path(scratch), options, None, traces), ncu_plan.READS) as (context, _),
    ):
        return ncu_plan.plan(context, goal)


def _describe(plan: ncu_plan.Plan) -> str:
    what = f"{units.count(len(plan.launches), 'launch')} of {units.count(len(plan.names), 'kernel')}"
    if plan.step:
        what += f" from a repeating step of {plan.step:,}"
    return f"{what}, to cover {units.percent(plan.cover)} of the kernel time, in about {plan.seconds:.0f} s"


def _request(run: Run, settings: Settings, ncu_filters_ranges: bool) -> dict[str, Any] | None:
    options = resolve(run.manifest["options"], {})
    bounds = settings.bounds
    is_whole = not (bounds.capture_range or bounds.delay_s)
    by_position = is_whole and not ncu_filters_ranges
    goal = ncu_plan.Goal(
        patterns=settings.kernels,
        cover=settings.cover,
        budget_s=None if ncu.has_own_filter(settings.ncu_args) else settings.counter_budget_s,
        filters_ranges=not by_position,
        trace_is_whole=is_whole,
        start_ns=options.start_ns or EARLIEST_NS,
        end_ns=options.end_ns or LATEST_NS,
    )
    plan = _plan(run, options, goal)
    if plan is None:
        return None
    filters = _start_stop(bounds) + ncu.range_filter([] if by_position else _ranges(plan.paths, options.ranges, bounds))
    if plan.device is not None:
        filters.append(("--devices", str(plan.device)))
    if ncu.has_own_filter(settings.ncu_args):
        if settings.kernels:
            filters += [("--kernel-name-base", "mangled"), ("--kernel-name", f"regex:{ncu.name_filter(plan.names)}")]
        traced_s = run.manifest["passes"][0]["seconds"]
        budget_s = settings.counter_budget_s or traced_s + ncu_plan.DEFAULT_BUDGET_S
        own = {"description": "the launches that --ncu-arg selects", "launches": [], "reached_s": traced_s}
    else:
        filters += ncu.launch_filter(plan.names, plan.invocations, plan.skip, len(plan.launches))
        own = {"description": _describe(plan), "launches": plan.launches, "reached_s": plan.last_ns / 1e9}
        budget_s = plan.budget_s
    return {"filters": filters, "chip": plan.chip, "budget_s": budget_s, "pids": plan.pids, **own}


def prepare(planning: Planning) -> dict[str, Any] | None:
    """Return the fields of the pass's request, or report why there is none. A --kernel must match something."""
    result = planning.result
    try:
        request = _request(planning.run, planning.settings, planning.hints.ncu_filters_ranges)
    except ncu_plan.NoTime as error:
        result.report("budget_too_small", start_s=error.start_s, budget_s=error.budget_s)
    except KpipeError as error:
        result.report("kernel_unmatched", error=str(error))
        result.exit_status = 1
    else:
        if request is None:
            result.report("nothing_to_profile")
        return request
    return None
