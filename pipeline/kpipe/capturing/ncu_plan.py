"""Chooses the few launches that ncu should profile, from a trace of the same program.

ncu can be given one set of kernel names and one set of invocation numbers, and profiles every pair of them. It
counts only launches that pass its NVTX filter. Of those it skips as many as it is told, and then numbers each name's
invocations across all processes. (Its manual says that the launch's shape counts too; with a regex it does not.)

Launches that do the same work form a class, and one profile stands for its whole class. So this is a weighted set
cover: within a window of launches after the warm-up, names and numbers are added greedily, by the kernel time that
they cover for each launch that they cost.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from kpipe.analysis.activity_columns import CALL_NS, DURATION_NS, GPU, KERNEL_ID, PROCESS, START_NS
from kpipe.analysis.attribution.kernel_patterns import choose_kernels
from kpipe.analysis.attribution.labels import LABELS
from kpipe.analysis.attribution.nvtx import SELECTED
from kpipe.analysis.attribution.paths import PATHS, RangePath
from kpipe.analysis.merge.gpus import GPUS
from kpipe.analysis.merge.processes import PROCESSES
from kpipe.analysis.roofline.likeness import classify
from kpipe.analysis.roofline.profiles import KERNEL_AND_SHAPE, launch_keys
from kpipe.analysis.steps.detection import STEADY, STEP_ID
from kpipe.core.arrays import NONE, Array, groups
from kpipe.engine.context import Context
from kpipe.engine.declarations import ACTIVITIES, Resource
from kpipe.launchers import ncu

READS: Sequence[Resource] = [ACTIVITIES, GPUS, LABELS, PATHS, PROCESSES, SELECTED, STEP_ID, STEADY]
DEFAULT_BUDGET_S = 300
_PLANNED_SHARE = 0.85  # of the budget, since ncu's speed varies

# These bound the search. They change how many launches are profiled, and no figure.
_CLASSES_TRIED = 40
_LAUNCHES_TRIED = 24  # of each class
_WARM_UP_STEPS = 2
_COVER_MARGIN = 0.4  # of the way from --cover to all, since ncu's run may differ a little from the trace's
_WORTH_A_LAUNCH = 0.001  # of the kernel time: that margin is bought only while it is cheap
_MOST_UNSHARED = 0.1  # the share of a GPU's kernels that the first GPU may lack, and still stand for it


@dataclass
class NoTime(Exception):
    """The budget would be spent before the first launch is reached."""

    start_s: float
    budget_s: float


@dataclass(frozen=True)
class Goal:
    """What the user wants profiled, and what that may cost."""

    patterns: list[str]
    cover: float
    budget_s: float | None  # for the whole pass; by default its start and DEFAULT_BUDGET_S
    filters_ranges: bool  # whether ncu keeps to the ranges of --range itself, and so counts only the launches in them
    trace_is_whole: bool  # whether the trace began with the program, so that its launches count as ncu's will
    start_ns: int
    end_ns: int


@dataclass(frozen=True)
class Plan:
    """The launches to profile, and all that ncu needs to find them."""

    names: list[str]  # mangled
    invocations: list[int]
    skip: int  # launches to let pass first
    launches: list[int]  # activity ids, in order
    cover: float  # of the time of the launches that were asked for
    step: int | None  # launches in the repeating step
    last_ns: int  # when, in the trace, the last of them ran
    device: int | None  # CUDA's ordinal, where one GPU stands for several
    chip: str | None
    paths: list[RangePath]
    pids: list[int]
    seconds: float  # that the pass should take
    budget_s: float


@dataclass(frozen=True)
class _Step:
    first: int  # the position of the first launch of a warmed-up step
    length: int


def _warm_step(step_id: Array, is_steady: Array) -> _Step | None:
    """Return the first steady step that has a few steps before it. Both arrays have an entry for each launch."""
    steady = np.unique(step_id[is_steady])
    if not len(steady):
        return None
    warm = steady[steady >= step_id[step_id != NONE].min() + _WARM_UP_STEPS]
    positions = np.flatnonzero(step_id == (warm[0] if len(warm) else steady[-1]))
    return _Step(int(positions[0]), int(positions[-1] - positions[0]) + 1)


def _with_margin(cover: float) -> float:
    return cover + _COVER_MARGIN * (1 - cover) - 1e-9  # less a hair, since the gains are rounded


def _window(
    class_of: Array, asked: Array, gain: Array, goal: float, step: _Step | None, may_skip: bool
) -> tuple[int, Array]:
    """Return how many launches to skip, and the positions of those to choose from.

    The window begins after the warm-up, unless that would leave too much behind. It lasts one step, or until enough
    classes have come by.
    """
    positions = np.flatnonzero(asked)
    skip = 0
    if may_skip:
        last_seen = np.zeros(len(gain), np.int64)
        last_seen[class_of[positions]] = positions
        by_last = np.argsort(-last_seen)
        latest_start = last_seen[by_last][np.searchsorted(np.cumsum(gain[by_last])[:-1], goal)]
        skip = int(min(latest_start, max(step.first if step else 0, positions[0])))
    positions = positions[positions >= skip]
    first_of_class = positions[np.sort(np.unique(class_of[positions], return_index=True)[1])]
    last = first_of_class[np.searchsorted(np.cumsum(gain[class_of[first_of_class]])[:-1], goal)]
    if step:
        last = max(last, skip + step.length - 1)
    return skip, positions[positions <= last]


def _invocations(kernel: Array) -> Array:
    """Return each launch's number, from 1, among those of its kernel."""
    numbers = np.empty(len(kernel), np.int64)
    for positions in groups(kernel).values():
        numbers[positions] = np.arange(1, len(positions) + 1)
    return numbers


def _greedy_cover(name: Array, number: Array, class_of: Array, gain: Array, needed: float, most: int) -> Array:
    """Return the launches that ncu will profile, adding names and numbers until the cover or the budget is met."""
    members = groups(class_of)
    has_name, has_number = np.zeros(name.max() + 1, bool), np.zeros(number.max() + 1, bool)
    picked, too_costly = np.zeros(len(name), bool), np.zeros(len(gain), bool)
    while True:
        covered = np.unique(class_of[picked])
        missing = np.where(too_costly, 0, gain)
        missing[covered] = 0
        heaviest = [
            each for each in np.argsort(-missing)[:_CLASSES_TRIED].tolist() if missing[each] and each in members
        ]
        if gain[covered].sum() >= _with_margin(needed) or not heaviest:
            break
        options = np.concatenate([members[each][:_LAUNCHES_TRIED] for each in heaviest])
        # A new name brings its launches with any chosen number, and a new number those with any chosen name.
        cost_of_name = np.bincount(name, has_number[number]) * ~has_name
        cost_of_number = np.bincount(number, has_name[name]) * ~has_number
        both_are_new = ~has_name[name[options]] & ~has_number[number[options]]
        cost = cost_of_name[name[options]] + cost_of_number[number[options]] + both_are_new
        best = np.argmax(missing[class_of[options]] / cost)
        if gain[covered].sum() >= needed and missing[class_of[options[best]]] < _WORTH_A_LAUNCH * cost[best]:
            break
        if picked.sum() + cost[best] > most:
            too_costly[class_of[options[best]]] = True
            continue
        has_name[name[options[best]]] = has_number[number[options[best]]] = True
        picked = has_name[name] & has_number[number]
    chosen = np.flatnonzero(picked)
    last_new_class = np.unique(class_of[chosen], return_index=True)[1].max(initial=-1)
    return chosen[: last_new_class + 1]


def _one_gpu_for_all(context: Context) -> tuple[int, int] | None:
    """Return the first GPU's number and CUDA ordinal, if the others run its kernels and ncu can tell it from them."""
    ordinals = [gpu.ordinal for gpu in context.read(GPUS)]
    if len(ordinals) < 2 or None in ordinals or len(set(ordinals)) < len(ordinals):
        return None
    rows = context.tuples(
        "SELECT gpu, ordinal, list(DISTINCT kernel_id) FROM _activities JOIN _gpus USING (gpu)"
        " WHERE kernel_id IS NOT NULL AND chosen GROUP BY ALL ORDER BY gpu"
    )
    if not rows:
        return None
    gpu, ordinal, own_kernels = rows[0]
    are_alike = all(len(set(kernels) - set(own_kernels)) <= _MOST_UNSHARED * len(kernels) for _, _, kernels in rows)
    return (gpu, ordinal) if are_alike else None


def _wanted_names(context: Context, patterns: list[str]) -> dict[int, str]:
    """Return the kernels to profile, by id. A collective is left out: it waits for peers that ncu
    keeps from running.
    """
    present = set(np.unique(context.column(KERNEL_ID)[context.column(SELECTED)]).tolist())
    kernels = [kernel for kernel in context.read(LABELS) if kernel.kernel_id in present]
    wanted = set(choose_kernels(kernels, patterns)) if patterns and kernels else present
    return {
        kernel.kernel_id: kernel.mangled_name or kernel.name
        for kernel in kernels
        if kernel.kernel_id in wanted and not kernel.is_collective
    }


def plan(context: Context, goal: Goal) -> Plan | None:
    """Plan the pass, or return None if there is nothing to profile. The trace must be cut only as ncu can cut."""
    names = _wanted_names(context, goal.patterns)
    if not names:
        return None
    key, _ = launch_keys(context, KERNEL_AND_SHAPE)
    ids = np.flatnonzero(key != NONE)
    gpu, process = context.column(GPU, ids), context.column(PROCESS, ids)
    may_skip = goal.trace_is_whole and gpu.min() == gpu.max() and process.min() == process.max()
    ids = ids[np.lexsort((context.column(CALL_NS, ids), process))]  # from here on, arrays are in the order of the calls
    one_gpu = _one_gpu_for_all(context)
    if one_gpu:
        ids = ids[context.column(GPU, ids) == one_gpu[0]]
    kernel, start, duration = (context.column(column, ids) for column in (KERNEL_ID, START_NS, DURATION_NS))
    selected = context.column(SELECTED, ids)
    ncu_counts = selected if goal.filters_ranges else np.ones(len(ids), bool)
    asked = selected & (start >= goal.start_ns) & (start < goal.end_ns) & np.isin(kernel, list(names))
    if not asked.any():
        return None

    is_steady = asked & context.column(STEADY, ids)
    if is_steady.any() and process.min() == process.max() and not goal.patterns:
        asked = is_steady
    classes = classify(key[ids], duration)
    gain = np.bincount(classes.of_launch, duration * asked) / max(1, duration[asked].sum())
    step = _warm_step(context.column(STEP_ID, ids), is_steady)
    skip, window = _window(classes.of_launch, asked, gain, _with_margin(goal.cover), step, may_skip)

    counted = skip + np.flatnonzero(ncu_counts[skip : window[-1] + 1])
    number = _invocations(kernel[counted])[np.searchsorted(counted, window)]
    name = np.unique(kernel[window], return_inverse=True)[1]
    start_s = ncu.seconds_to_reach(int(start[window[0]]), int(window[0]))
    budget_s = goal.budget_s or start_s + DEFAULT_BUDGET_S
    most_launches = int((_PLANNED_SHARE * budget_s - start_s) / ncu.SECONDS_A_LAUNCH)
    if most_launches < 1:
        raise NoTime(start_s, budget_s)
    picked = _greedy_cover(name, number, classes.of_launch[window], gain, goal.cover, most_launches)
    if not len(picked):
        return None
    launches = window[picked]
    return Plan(
        names=[names[kernel_id] for kernel_id in np.unique(kernel[launches]).tolist()],
        invocations=np.unique(number[picked]).tolist(),
        skip=int(ncu_counts[:skip].sum()),
        launches=ids[launches].tolist(),
        cover=float(gain[np.unique(classes.of_launch[launches])].sum()),
        step=step.length if step and step.length > 1 else None,
        last_ns=int(start[launches].max()),
        device=one_gpu[1] if one_gpu else None,
        chip=context.value("SELECT min(chip) FROM _gpus WHERE chosen"),
        paths=context.read(PATHS),
        pids=[
            each.pid for each in context.read(PROCESSES) if each.pid and each.process in context.column(PROCESS, ids)
        ],
        seconds=start_s + ncu.SECONDS_A_LAUNCH * len(launches),
        budget_s=budget_s,
    )
