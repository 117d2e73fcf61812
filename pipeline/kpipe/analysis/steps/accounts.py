"""Divides the wall time and the energy of the steps among their phases.

A phase has the time of its activities, and the idle time in which they were queued. Idle time in which the GPU waited
for the host goes to the phase that the host was in, which may have no GPU work at all.
"""

from dataclasses import dataclass

import numpy as np

from kpipe.analysis.activity_columns import CALL_END_NS, MEMBER, START_NS
from kpipe.analysis.attribution.nvtx import PATH_ID, SELECTED
from kpipe.analysis.attribution.paths import PATHS
from kpipe.analysis.energy.by_gpu import ENERGY_J, IDLE_BEFORE_J
from kpipe.analysis.steps import host_phases
from kpipe.analysis.steps.detection import STEADY, STEP_ID, STEPS
from kpipe.analysis.timeline.occupancy import GAP_NS, SHARE_NS, activities_by_gpu
from kpipe.core.arrays import NONE, Array, groups
from kpipe.engine.context import Context
from kpipe.engine.declarations import Table, node

_AT_ONCE = 2_000_000  # activities, of which each takes about a hundred bytes here


@dataclass
class StepEnergy:
    """The energy of one step, and of its idle time."""

    step_id: int
    energy_j: float | None
    idle_j: float | None
    idle_ns: float


@dataclass
class PhaseInSteps:
    """What a phase and those below it took in all steady steps together."""

    path_id: int
    gpu: int
    wall_ns: float
    busy_ns: float
    energy_j: float | None


STEP_ENERGY = Table("_step_energy", StepEnergy)
PHASE_STEPS = Table("_phase_steps", PhaseInSteps)


def _gaps_inside_steps(context: Context, step_start_ns: Array) -> tuple[Array, Array]:
    """Return the time and the joules of the gap before each activity, as far as it lies inside the activity's step.

    A step may begin before a GPU's first activity. That wait is given the mean power of the GPU's other gaps.
    """
    step_id = context.column(STEP_ID)
    into_step_ns = context.column(START_NS) - np.append(step_start_ns, 0)[step_id]
    gap_ns, gap_j = context.column(GAP_NS).copy(), np.zeros(context.activity_count)
    for picked in activities_by_gpu(context).values():
        idle_before_j = context.column(IDLE_BEFORE_J, picked)
        gap_j[picked] = np.nan_to_num(np.diff(idle_before_j, prepend=idle_before_j[0]))
        first = picked.start if isinstance(picked, slice) else picked[0]
        if step_id[first] != NONE:
            gap_j[first] = into_step_ns[first] * gap_j[picked].sum() / max(gap_ns[picked].sum(), 1)
            gap_ns[first] = into_step_ns[first]
    inside_ns = into_step_ns.clip(0, gap_ns)
    gap_j *= inside_ns / gap_ns.clip(1)
    return inside_ns, gap_j


def _spread_over_host_phases(context: Context, process: int, begins: Array, ns: Array, joules: Array) -> list[Array]:
    """Return the path_id, the time and the joules of each stretch of host time, within gaps that are in order."""
    edges = np.column_stack([begins, begins + ns]).ravel()
    times, path_id = host_phases.host_phases(context, process, edges[0], edges[-1])
    spread = [path_id]
    for amounts in ns, joules:
        after = np.cumsum(amounts)
        up_to = np.interp(np.append(times, edges[-1]), edges, np.column_stack([after - amounts, after]).ravel())
        spread.append(np.diff(up_to).clip(0))
    return spread


def _phases_of_member(context: Context, process: int, ids: Array, gap_ns: Array, gap_j: Array) -> list[Array]:
    """Return the path_id, the wall time, the busy time and the joules of pieces of one member's steady steps."""
    gap_start_ns = context.column(START_NS, ids) - gap_ns
    late_ns = (context.column(CALL_END_NS, ids) - gap_start_ns).clip(0, gap_ns)
    late_j = gap_j * late_ns / gap_ns.clip(1)
    busy_ns = context.column(SHARE_NS, ids)
    joules = context.column(ENERGY_J, ids) + gap_j - late_j
    pieces = [context.column(PATH_ID, ids), busy_ns + gap_ns - late_ns, busy_ns, joules]
    if not (late := np.flatnonzero(late_ns)).size:
        return pieces
    path_id, ns, joules = _spread_over_host_phases(context, process, gap_start_ns[late], late_ns[late], late_j[late])
    return [np.concatenate(pair) for pair in zip(pieces, [path_id, ns, np.zeros(len(ns)), joules], strict=True)]


def _phase_rows(gpu: int, sums: Array, parents: list[int | None]) -> list[PhaseInSteps]:
    """`sums` has a row for what is in no phase, and then one for each path."""
    has_energy, sums = not np.isnan(sums[:, 2]).any(), sums[1:]
    for path in reversed(range(len(parents))):  # a path comes after the one above it
        if parents[path] is not None:
            sums[parents[path]] += sums[path]
    return [
        PhaseInSteps(path, gpu, sums[path, 0], sums[path, 1], sums[path, 2] if has_energy else None)
        for path in np.flatnonzero(sums[:, 0]).tolist()
    ]


@node(
    "step accounts",
    reads=[
        *(STEPS, STEP_ID, STEADY, SELECTED, MEMBER, PATH_ID, PATHS, *host_phases.READS),
        *(START_NS, CALL_END_NS, GAP_NS, SHARE_NS, ENERGY_J, IDLE_BEFORE_J),
    ],
    makes=[STEP_ENERGY, PHASE_STEPS],
)
def account_for_steps(context: Context) -> None:
    """Sum each step's energy, and each phase's part of the steady steps."""
    start_ns, process, gpu = context.arrays("SELECT start_ns, process, gpu FROM _steps ORDER BY step_id")
    gap_ns, gap_j = _gaps_inside_steps(context, start_ns)
    step_id = context.column(STEP_ID)
    busy_j, idle_j, idle_ns = (
        np.bincount(step_id - NONE, amounts, len(start_ns) + 1)[1:]
        for amounts in (context.column(ENERGY_J), gap_j, gap_ns)
    )
    context.write_arrays(
        STEP_ENERGY, step_id=np.arange(len(start_ns)), energy_j=busy_j + idle_j, idle_j=idle_j, idle_ns=idle_ns
    )

    rows, parents = [], [path.parent_path_id for path in context.read(PATHS)]
    steady = np.flatnonzero(context.column(STEADY) & context.column(SELECTED) & bool(parents))
    for positions in groups(context.column(MEMBER, steady)).values():
        step, sums = step_id[steady[positions[0]]], np.zeros((len(parents) + 1, 3))
        for first in range(0, len(positions), _AT_ONCE):
            ids = steady[positions[first : first + _AT_ONCE]]
            path_id, *amounts = _phases_of_member(context, int(process[step]), ids, gap_ns[ids], gap_j[ids])
            sums += np.column_stack([np.bincount(path_id - NONE, each, len(sums)) for each in amounts])
        rows += _phase_rows(int(gpu[step]), sums, parents)
    context.write(PHASE_STEPS, rows)
