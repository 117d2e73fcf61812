"""Chooses the few launches that ncu should profile, from a trace of the same program.

ncu can be given one set of kernel names and one set of invocation numbers, and profiles every pair of them. It
counts only launches that pass its NVTX filter. Of those it skips as many as it is told, and then numbers each name's
invocations across all processes. (Its manual says that the launch's shape counts too; with a regex it does not.)
"""

import difflib
import fnmatch
import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from kpipe.errors import KpipeError
from kpipe.models.clocks import COLLECTIVE
from kpipe.models.likeness import Classes, classify
from kpipe.models.profiled import launch_keys
from kpipe.models.workspace import DURATION_NS, KERNEL_ID, MADE_NS, NONE, Array, Workspace, groups

_CHOICES = 24  # launches of a class that are considered


@dataclass
class Plan:
    names: list[str]  # mangled
    invocations: list[int]
    skip: int  # launches to let pass first
    launches: list[int]  # activity ids, in order
    cover: float  # of the time of the launches that were asked for
    step: int | None  # launches in the repeating step
    first_ns: int  # when, in the trace, the first and the last of them ran
    last_ns: int
    device: int | None  # CUDA's ordinal, where one card stands for several


def choose_kernels(kernels: list[dict[str, Any]], patterns: list[str]) -> list[int]:
    """Kernels whose label, name, short name or mangled name is the pattern; else contains it; else matches it."""
    spellings = {
        k["kernel_id"]: [k[f] for f in ("label", "short_name", "name", "mangled_name") if k[f]] for k in kernels
    }
    chosen: list[int] = []
    for pattern in patterns:
        text = pattern.removeprefix("regex:")
        literal = ".*".join(map(re.escape, text.split("…")))
        for expression in (rf"^{literal}\Z", literal, text, "^" + fnmatch.translate(text)):
            try:
                found = [key for key, names in spellings.items() if any(re.search(expression, name) for name in names)]
            except re.error:
                continue
            if found:
                chosen += found
                break
        else:
            known = {name.lower(): name for kernel in kernels for name in (kernel["short_name"], kernel["label"])}
            near = [known[name] for name in difflib.get_close_matches(text.lower(), known, n=6, cutoff=0)]
            raise KpipeError(f"--kernel {pattern!r} matches no kernel that ran. The nearest are {', '.join(near)}.")
    return chosen


def _step(classes: Classes, duration: Array) -> tuple[int, int] | None:
    """Where a warmed-up pass of the repeating step begins, and its length, going by what it does least often."""
    count, time = np.bincount(classes.place), np.bincount(classes.place, duration)
    by_time = np.argsort(-time)
    main = by_time[: np.searchsorted(np.cumsum(time[by_time]), 0.9 * time.sum()) + 1]
    if not len(main := main[count[main] >= 3]):
        return None
    passes = np.flatnonzero(classes.place == main[np.argmin(count[main])])
    return int(passes[min(2, len(passes) - 2)]), int(np.median(np.diff(passes)))


def _invocations(name: Array) -> Array:
    """Each launch's number, from 1, among those of its name."""
    numbers = np.empty(len(name), np.int64)
    for each in groups(name).values():
        numbers[each] = np.arange(1, len(each) + 1)
    return numbers


def _pick(name: Array, number: Array, kind: Array, gain: Array, goal: float, most: int) -> Array:
    """Add the name or number that covers most time for the launches it costs, until the goal or the budget is met."""
    members = groups(kind)
    has_name, has_number = np.zeros(name.max() + 1, bool), np.zeros(number.max() + 1, bool)
    picked, passed_over = np.zeros(len(name), bool), np.zeros(len(gain), bool)
    while gain[covered := np.unique(kind[picked])].sum() < goal:
        missing = np.where(passed_over, 0, gain)
        missing[covered] = 0
        heaviest = [each for each in np.argsort(-missing)[:40].tolist() if missing[each] and each in members]
        if not heaviest:
            break
        options = np.concatenate([members[each][:_CHOICES] for each in heaviest])
        for_name = np.bincount(name, has_number[number]) * ~has_name
        for_number = np.bincount(number, has_name[name]) * ~has_number
        cost = (
            for_name[name[options]]
            + for_number[number[options]]
            + (~has_name[name[options]] & ~has_number[number[options]])
        )
        best = np.argmax(missing[kind[options]] / cost)
        if picked.sum() + cost[best] > most:
            passed_over[kind[options[best]]] = True
            continue
        has_name[name[options[best]]] = has_number[number[options[best]]] = True
        picked = has_name[name] & has_number[number]
    chosen = np.flatnonzero(picked)
    return chosen[: np.unique(kind[chosen], return_index=True)[1].max(initial=-1) + 1]  # the rest would be repeats


def _one_card_for_all(space: Workspace) -> tuple[int, int] | None:
    """(gpu, CUDA's ordinal) of the first card, when the others run the same kernels and ncu can tell it from them."""
    cards = space.rows(
        "SELECT gpu, ordinal, list_sort(list(DISTINCT kernel_id)) FROM _activities JOIN _cards USING (gpu)"
        " WHERE kernel_id IS NOT NULL AND chosen GROUP BY ALL ORDER BY gpu"
    )
    ordinals = [ordinal for (ordinal,) in space.rows("SELECT ordinal FROM _cards")]
    if len(ordinals) < 2 or not cards or None in ordinals or len(set(ordinals)) < len(ordinals):
        return None
    alike = all(len(set(kernels) - set(cards[0][2])) <= 0.1 * len(kernels) for _, _, kernels in cards)
    return cards[0][:2] if alike else None


def plan(
    space: Workspace, patterns: list[str], cover: float, most: int, whole_trace: bool, between: tuple[float, float]
) -> Plan | None:
    """None when there is nothing to profile. `whole_trace` says that the trace began with the program.

    The workspace must be cut only as ncu's filters can cut. Of what is left, those that start `between` are wanted.
    """
    kernel, selected = space.each[KERNEL_ID], space.each["selected"]
    present = set(np.unique(kernel[selected]).tolist())
    kernels = [row for row in space.records("FROM _labels") if row["kernel_id"] in present]
    if not kernels:
        return None
    wanted = set(choose_kernels(kernels, patterns)) if patterns else {kernel["kernel_id"] for kernel in kernels}
    # A collective waits for its peers, which ncu keeps from running.
    names = {k["kernel_id"]: k["mangled_name"] or k["name"] for k in kernels if not COLLECTIVE.search(k["name"])}
    key, _ = launch_keys(space)
    ids = np.flatnonzero(key != NONE)
    key, kernel, selected = key[ids], kernel[ids], selected[ids]
    gpu, process, made, start, duration = (
        space.each[name][ids] for name in ("gpu", "process", MADE_NS, "start_ns", DURATION_NS)
    )
    single = whole_trace and gpu.min() == gpu.max() and process.min() == process.max()
    card = _one_card_for_all(space)
    order = np.lexsort((made, process))
    order = order[gpu[order] == card[0]] if card else order
    classes = classify(key[order], duration[order])
    seen = selected[order]
    asked = (selected & (start >= between[0]) & (start < between[1]) & np.isin(kernel, list(wanted & names.keys())))[
        order
    ]
    if not asked.any():
        return None
    kind = classes.of_launch
    gain = np.bincount(kind, duration[order] * asked) / max(1, duration[order][asked].sum())
    goal = cover + 0.4 * (1 - cover) - 1e-9  # ncu's run may differ a little from the trace's

    # Begin after the warm-up, unless that would leave too much behind. Go on until enough classes have come by.
    step = _step(classes, duration[order] * asked)
    positions = np.flatnonzero(asked)
    last_seen = np.zeros(len(gain), np.int64)
    last_seen[kind[positions]] = positions
    by_last = np.argsort(-last_seen)
    latest = last_seen[by_last][np.searchsorted(np.cumsum(gain[by_last])[:-1], goal)]
    skip = int(min(latest, max(step[0] if step else 0, positions[0]))) if single else 0
    positions = positions[positions >= skip]
    firsts = np.sort(np.unique(kind[positions], return_index=True)[1])
    enough = firsts[np.searchsorted(np.cumsum(gain[kind[positions[firsts]]])[:-1], goal)]
    window = positions[positions <= max(positions[enough], skip + (step[1] - 1 if step else 0))]

    launches, counted = order[window], skip + np.flatnonzero(seen[skip : window[-1] + 1])
    distinct, name = np.unique(kernel[launches], return_inverse=True)
    number = _invocations(kernel[order[counted]])[np.searchsorted(counted, window)]
    picked = _pick(name, number, kind[window], gain, goal, most)
    if not len(picked):
        return None
    return Plan(
        names=[names[each] for each in distinct[np.unique(name[picked])].tolist()],
        invocations=np.unique(number[picked]).tolist(),
        skip=int(seen[:skip].sum()),
        launches=ids[launches[picked]].tolist(),
        cover=float(gain[np.unique(kind[window[picked]])].sum()),
        step=step[1] if step and step[1] > 1 else None,
        first_ns=int(start[launches[picked]].min()),
        last_ns=int(start[launches[picked]].max()),
        device=card and card[1],
    )
