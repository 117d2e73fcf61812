"""Cuts a sequence of launches into steps, so that all between the first and the last belongs to one.

The strongest evidence gives the main loop: marks, then an optimiser's updates, then a repetition that has a reason.
What runs between its steps and is no part of them, such as an evaluation, is then cut in the same way.
"""

from dataclasses import dataclass, field, replace

import numpy as np

from kpipe.analysis.steps import choice, evidence, repeats
from kpipe.analysis.steps.profile import Profile
from kpipe.analysis.steps.repeats import MORE_OFTEN, RangeInstances, Repeat
from kpipe.analysis.steps.sequence import Sequence, running_sum
from kpipe.core.arrays import Array, groups

_LEAST_OF_ALL = 0.4  # of the work must lie in steps
_OF_ITS_OWN = 0.1  # of a step's work. Less than that between two steps, such as logging, stays with them
_MORE_THAN_SET_UP = 0.25  # of all work
_MOSTLY_ALIKE = 0.8  # of a marker's intervals, or of two stretches' launches
_DEEPEST = 2  # loops between the steps of loops


@dataclass
class Loop:
    """Steps of one origin. Step i runs from position first[i] up to last[i]."""

    repeat: Repeat
    first: Array
    last: Array


@dataclass
class Cut:
    """Step i runs from position edges[i] up to edges[i + 1], and comes from repeats[origin[i]]. The first is main."""

    edges: Array
    origin: Array
    repeats: list[Repeat] = field(default_factory=list)


def _by_results_if_unlike(found: Repeat, sequence: Sequence, work: Array) -> Repeat:
    """A marker bounds only steps of one size. Where sizes vary and each step ends with a result, the results do."""
    if not found.is_by_marker or found.evidence != "result" or found.is_typical.mean() > _MOSTLY_ALIKE:
        return found
    results = evidence.from_exchanges(sequence, work)
    return results if results and abs(len(results.sizes) - len(found.sizes)) <= 1 else found


def _without_marks(sequence: Sequence, ranges: list[Repeat], work: Array, is_all: bool) -> Repeat | None:
    found, hook = choice.choose(repeats.from_markers(sequence, work), ranges, sequence, work[-1], is_all), None
    if is_all:
        hook = evidence.from_hook(sequence, work)
    if found and not (hook and found.source == "pattern" and hook.size > MORE_OFTEN * found.size):
        return _by_results_if_unlike(found, sequence, work)
    return hook or evidence.from_exchanges(sequence, work)


def main_repeat(sequence: Sequence, ranges: RangeInstances, work: Array, is_all: bool) -> Repeat | None:
    """Return the main loop of a sequence, which `is_all` of a trace or only what lies between other steps."""
    if served := repeats.from_server(ranges, sequence, work):
        return served if len(served.sizes) > 1 else None  # a profiler's first step says little of a server's
    marked, updates = list(repeats.from_ranges(ranges, sequence, work)), evidence.from_updates(sequence, work)
    if updates and work[updates.edges[-1]] - work[updates.edges[1]] < _OF_ITS_OWN * work[-1] / len(updates.sizes):
        updates = None
    found = choice.by_name(marked, sequence, work[-1])
    if updates:
        found = found or choice.as_often_as(updates, marked)
        is_micro_batch = found and len(updates.sizes) > 2 and not evidence.mostly_holds(found, sequence.is_update)
        return replace(updates, other_reading=found.name if found else None) if not found or is_micro_batch else found
    found = found or _without_marks(sequence, marked, work, is_all)
    is_enough = found and (found.evidence not in ("result", "input") or found.all_work >= _LEAST_OF_ALL * work[-1])
    return found if is_enough else None


def _starts_of_steps(sequence: Sequence, first: Array, last: Array, work: Array) -> Array:
    """Return where each step begins, given only where it ends. Steps are compared with those that update the same."""
    signature = np.diff(running_sum(sequence.update_signature)[np.append(first[0], last)]).astype(np.int64)
    alike = sorted(groups(np.unique(signature, return_inverse=True)[1]).values(), key=len, reverse=True)
    starts, profile = first.copy(), None
    for steps in alike:
        later = steps[steps > 0]  # the first has the set-up in it
        if len(later) > 1 or (profile is None and len(later)):
            profile = Profile(sequence.symbol, first[later], last[later])
        if profile and profile.finds_starts:
            usual_work = np.median(work[last[steps]] - work[first[steps]])
            for step in steps[last[steps] - first[steps] > profile.size].tolist():
                start = profile.start_before(first[step], last[step])
                if step == 0 or work[start] - work[first[step]] > _OF_ITS_OWN * usual_work:
                    starts[step] = start
    return sequence.next_call(starts)


def _ends_of_ranges(repeat: Repeat, sequence: Sequence, work: Array) -> Array:
    """What usually follows a range belongs to its step, as an upload does that the range leaves out."""
    assert repeat.own_ends is not None
    ends, nexts = repeat.own_ends, repeat.edges[1:]
    between = work[nexts] - work[ends]
    updates = running_sum(sequence.is_update)
    has_own_update = (updates[nexts] > updates[ends]) & (updates[ends] > updates[repeat.edges[:-1]])
    is_unusual = between > 2 * np.median(between) + _OF_ITS_OWN * np.median(repeat.work)
    is_apart = is_unusual | (has_own_update & (between > _OF_ITS_OWN * np.median(repeat.work)))
    return np.where(is_apart, np.minimum(nexts, ends + int(np.median((nexts - ends) * ~is_apart))), nexts)


def loop_of(repeat: Repeat, sequence: Sequence) -> Loop | None:
    """Return the steps of a repeat, without what lies between them."""
    edges, work = repeat.edges, sequence.busy_before
    if repeat.own_ends is not None:
        return Loop(repeat, edges[:-1], _ends_of_ranges(repeat, sequence, work))
    if repeat.is_by_marker:
        edges = choice.edges_of_pattern(repeat, sequence)
        if len(edges) < 2:
            return None
        edges = evidence.without_fragments(edges, sequence)
        is_whole = np.diff(edges) <= MORE_OFTEN * repeat.size
        return Loop(repeat, edges[:-1][is_whole], edges[1:][is_whole]) if is_whole.any() else None
    if repeat.evidence == "hook":
        return Loop(repeat, edges[:-1], edges[1:])
    first = _starts_of_steps(sequence, edges[:-1], edges[1:], work)
    return Loop(repeat, first[first < edges[1:]], edges[1:][first < edges[1:]])


def _ends_inside_a_step(main: Loop, sequence: Sequence) -> bool:
    """Say whether what follows the last step is how that one began, as where a recording was stopped."""
    rest, last_step = sequence.function[main.last[-1] :], sequence.function[main.first[-1] : main.last[-1]]
    if not 0 < len(rest) < len(last_step):
        return False
    counts = [np.bincount(each, minlength=sequence.function.max() + 1) for each in (rest, last_step[: len(rest)])]
    return bool(np.minimum(*counts).sum() >= _MOSTLY_ALIKE * len(rest))


def _loops_between(
    main: Loop, sequence: Sequence, ranges: RangeInstances, work: Array, depth: int, from_start: bool = False
) -> list[Loop]:
    """Find the loops in what the main one leaves out, after its first step or `from_start`."""
    first, last = np.append(0, main.last), np.append(main.first, len(sequence))
    is_used = last > first
    is_used[0] &= from_start
    is_used[-1] &= not _ends_inside_a_step(main, sequence)
    first, last = first[is_used], last[is_used]
    if depth == _DEEPEST or (work[last] - work[first]).sum() < np.median(work[main.last] - work[main.first]) / 2:
        return []
    starts = running_sum(last - first)
    positions = np.arange(starts[-1]) + np.repeat(first - starts[:-1], last - first)
    part = sequence.part(positions)
    own_ranges = ranges.only(np.isin(np.searchsorted(sequence.call_ns, ranges.start_ns), positions))
    part_work = running_sum(np.diff(work)[positions])
    repeat = main_repeat(part, own_ranges, part_work, is_all=False)
    if not repeat or not (loop := loop_of(repeat, part)):
        return []
    if main.repeat.own_ends is not None and repeat.own_ends is None:  # what precedes the marked steps is warm-up
        is_later = positions[loop.first] > main.first[0]
        loop = Loop(repeat, loop.first[is_later], loop.last[is_later])
    if not len(loop.first) or (repeat.is_by_marker and len(loop.first) < MORE_OFTEN * len(first)):
        return []  # each stretch is one step
    found = []
    for each in loop, *_loops_between(loop, part, own_ranges, part_work, depth + 1):
        # A step that reaches over the main loop's is cut back to the stretch that has most of it.
        stretch = np.searchsorted(starts, (each.first + each.last - 1) // 2, side="right") - 1
        inside = np.maximum(each.first, starts[stretch]), np.minimum(each.last, starts[stretch + 1])
        found.append(Loop(each.repeat, positions[inside[0]], positions[inside[1] - 1] + 1))
    return found


def _other_loops(main: Loop, sequence: Sequence, ranges: RangeInstances, work: Array) -> list[Loop]:
    """What precedes the main loop is set-up, unless it is too much for that, or is a loop that comes again later."""
    if work[main.first[0]] > _MORE_THAN_SET_UP * work[-1]:
        return _loops_between(main, sequence, ranges, work, 0, from_start=True)
    later = _loops_between(main, sequence, ranges, work, 0)
    if not later or not main.first[0]:
        return later
    with_start = _loops_between(main, sequence, ranges, work, 0, from_start=True)
    return with_start if with_start and np.isin(later[0].first, with_start[0].first).all() else later


def cut(main: Loop, sequence: Sequence, ranges: RangeInstances, work: Array) -> Cut:
    """Tile the sequence from the first step to the last. What no loop claims is a step of the main one's origin."""
    loops = [main, *_other_loops(main, sequence, ranges, work)]
    first, last = (np.concatenate([getattr(loop, end) for loop in loops]) for end in ("first", "last"))
    origin = np.repeat(np.arange(len(loops)), [len(loop.first) for loop in loops])
    order = np.argsort(first)
    first, last, origin = first[order], last[order], origin[order]

    # A sliver between two steps goes to the one that follows.
    busy = sequence.busy_before
    own_work = busy[last] - busy[first]
    is_sliver = busy[first[1:]] - busy[last[:-1]] <= _OF_ITS_OWN * np.minimum(own_work[1:], own_work[:-1])
    first[1:] = np.where(is_sliver, last[:-1], first[1:])
    edges = np.union1d(first, last)
    owner = np.searchsorted(first, edges[:-1], side="right") - 1
    unclaimed = replace(main.repeat, source="pattern", name=None, evidence="between", served=None)
    origins = np.where(edges[:-1] < last[owner], origin[owner], len(loops))
    return Cut(edges, origins, [*(loop.repeat for loop in loops), unclaimed])
