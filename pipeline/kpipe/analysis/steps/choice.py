"""Decides which of a sequence's repetitions is the step, where no optimiser says so.

A range that the user called a step is one. Otherwise the step is the innermost repeat that holds most of the work, is
no mere part of a step, and has a reason. A model's layers repeat too, but something else comes after the last of them,
and the host neither hands a layer new data nor waits for its result.
"""

import re
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from kpipe.analysis.steps import evidence
from kpipe.analysis.steps.repeats import ALIKE_SIZE, FEWEST_REPEATS, MORE_OFTEN, Repeat
from kpipe.analysis.steps.sequence import Sequence
from kpipe.core.arrays import Array

_STEP_WORDS = ["profilerstep", "token", "step|iter|iteration", "batch|minibatch"]  # the surest first
# Shares of the work. These were chosen, and checked on recordings of 18 programs.
_LEAST_OF_ALL, _LEAST_IF_TRAINING = 0.4, 0.1
_MOST, _NEARLY_ALL = 0.5, 0.9
_LEAST_OF_MAIN = 0.6
_ALIKE_CONTENT, _ALIKE_TIME = 0.8, 0.3
_PAIRS_COMPARED = 9
# What comes between a model's last layer and its first is this many layers long. Less is a step that differs a little,
# and more is another loop, such as an evaluation.
_BETWEEN_LAYERS = 1.25, 4


def _rank_of_name(repeat: Repeat) -> int | None:
    """Return how surely a range's name says that it is a step, from 0 for the surest, or None if it does not."""
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", (repeat.name or "").replace("ProfilerStep", "profilerstep")).lower()
    last_word = re.findall(r"[a-z]+", name)[-1:]
    ranks = (rank for rank, words in enumerate(_STEP_WORDS) if last_word and re.fullmatch(words, last_word[0]))
    return next(ranks, None)


def is_bare_word(name: str) -> bool:
    """Say whether a range's name says no more than that it is a step."""
    return bool(re.fullmatch("|".join(_STEP_WORDS), name.lower()))


def _closes(repeat: Repeat, sequence: Sequence) -> bool:
    """Say whether each interval takes in data, gives a result or updates the weights."""
    return evidence.mostly_holds(repeat, sequence.is_upload) or evidence.sign_of(repeat, sequence) is not None


def _neighbours_are_alike(repeat: Repeat, sequence: Sequence) -> bool:
    """Say whether successive intervals launch the same kernels, unlike the two halves of a step."""
    pairs = np.flatnonzero(repeat.is_typical[:-1] & repeat.is_typical[1:])
    shared = []
    for first in pairs[np.linspace(0, len(pairs) - 1, min(len(pairs), _PAIRS_COMPARED)).astype(int)].tolist():
        start, middle, end = repeat.edges[first : first + 3]
        one, other = (
            np.bincount(symbols, minlength=len(sequence.kernel_ids))
            for symbols in (sequence.symbol[start:middle], sequence.symbol[middle:end])
        )
        shared.append(np.minimum(one, other).sum() / max(one.sum(), other.sum()))
    return bool(shared) and float(np.median(shared)) >= _ALIKE_CONTENT


def _is_part_of(inner: Repeat, outer: Repeat, sequence: Sequence) -> bool:
    """Say whether `inner` is a layer, or a like part, of the step `outer`."""
    is_inside = (inner.edges[:-1] >= outer.edges[0]) & (inner.edges[:-1] < outer.edges[-1])
    period = is_inside.sum() / len(outer.sizes)
    if not MORE_OFTEN <= period <= evidence.MOST_LAYERS or is_inside.mean() < _MOST or outer.density < _NEARLY_ALL:
        return False
    work = np.diff(sequence.busy_before[inner.edges])
    is_break = ~inner.is_typical | (np.abs(work - np.median(work)) > _ALIKE_TIME * np.median(work))
    if (is_break & is_inside).sum() < _ALIKE_CONTENT * len(outer.sizes):
        return False
    if not _closes(inner, sequence):
        return True
    odd_sizes = inner.sizes[is_inside & ~inner.is_typical]
    between = odd_sizes.sum() / len(outer.sizes) / inner.size
    return bool(_BETWEEN_LAYERS[0] < between < _BETWEEN_LAYERS[1])


def _overlaps(repeat: Repeat, other: Repeat) -> bool:
    shared = min(repeat.edges[-1], other.edges[-1]) - max(repeat.edges[0], other.edges[0])
    return bool(shared > _MOST * (repeat.edges[-1] - repeat.edges[0]))


def _has_layers(repeat: Repeat, dense: list[Repeat], sequence: Sequence) -> bool:
    """Say whether a block of several kernels repeats inside it, and something else comes after the last."""
    inner = (each for each in dense if 1 < each.size <= repeat.size / 2 and each.held >= _MOST * repeat.held)
    return any(_is_part_of(each, repeat, sequence) and _neighbours_are_alike(each, sequence) for each in inner)


def _innermost(repeats: list[Repeat], sequence: Sequence, total: float, is_all: bool) -> Repeat | None:
    """Return the innermost of the repeats that hold most of the work, and are whole steps."""

    def whole_work(repeat: Repeat) -> float:  # n launches of a marker bound only n - 1 of its intervals
        return repeat.held * (1 + (repeat.source == "pattern") / repeat.count)

    dense = [each for each in repeats if each.count >= 2 and each.density >= _MOST]
    main = max(dense, key=whole_work, default=None)
    if main is None or whole_work(main) < _LEAST_OF_ALL * total:
        return None
    rivals = [each for each in dense if whole_work(each) >= _LEAST_OF_MAIN * whole_work(main) and _overlaps(each, main)]
    for repeat in sorted(rivals, key=lambda each: (-each.count, -each.held)):
        outers = (each for each in dense if each.count * MORE_OFTEN <= len(repeat.sizes))
        is_uniform = repeat.source != "pattern" or _neighbours_are_alike(repeat, sequence)
        if is_uniform and not any(_is_part_of(repeat, outer, sequence) for outer in outers):
            if repeat.source != "pattern":
                return repeat
            if reason := evidence.reason_for(repeat, sequence, _has_layers(repeat, dense, sequence), is_all):
                return replace(repeat, evidence=reason)
    return None


def _trains(repeat: Repeat, sequence: Sequence) -> bool:
    """Say whether a range holds an update and the passes before it, unlike one around the optimiser alone."""
    is_most_of_step = np.median(repeat.work) > _MOST * np.median(np.diff(sequence.busy_before[repeat.edges]))
    return bool(is_most_of_step) and evidence.mostly_holds(repeat, sequence.is_update)


def _named(ranges: Iterable[Repeat], sequence: Sequence, total: float) -> Repeat | None:
    """Return the range whose name says most surely that it is a step. One that trains needs less of the work."""
    ranked = []
    for each in ranges:
        if (rank := _rank_of_name(each)) is not None and each.held >= _LEAST_IF_TRAINING * total:
            trains = _trains(each, sequence)
            if trains or (each.held >= _LEAST_OF_ALL * total and each.density >= _MOST):
                ranked.append(((rank, not trains, -each.held, each.count), each))
    return min(ranked, key=lambda pair: pair[0])[1] if ranked else None


def by_name(ranges: Iterable[Repeat], sequence: Sequence, total: float) -> Repeat | None:
    """Return the range that the program calls a step, if that recurs. `total` is all the work of the sequence."""
    found = _named(ranges, sequence, total)
    return found if found and (found.count >= FEWEST_REPEATS or found.source == "profiler_step") else None


def as_often_as(found: Repeat, ranges: Iterable[Repeat]) -> Repeat | None:
    """Return a range that cuts as often as a repeat does. It knows better where a step begins, and its name."""
    usual_work = np.median(found.work)
    alike = [
        each
        for each in ranges
        if each.count >= FEWEST_REPEATS
        and abs(each.size - found.size) <= ALIKE_SIZE * found.size
        and np.median(each.work) >= _NEARLY_ALL * usual_work
        and each.held >= _MOST * found.held
        and _overlaps(each, found)
    ]
    return max(alike, key=lambda each: each.held, default=None)


def choose(
    patterns: Iterable[Repeat], ranges: list[Repeat], sequence: Sequence, total: float, is_all: bool
) -> Repeat | None:
    """Return the repeat that is the step, or None. `is_all` says whether the sequence is a whole trace."""
    named = _named(ranges, sequence, total)
    whole = [each for each in ranges if each.count >= FEWEST_REPEATS and each.density >= _NEARLY_ALL]
    found = _innermost([*whole, *patterns], sequence, total, is_all)
    outer = named or max(whole, key=lambda each: each.count, default=None)
    if found is None or found.source != "pattern":
        return named or found
    if as_often := as_often_as(found, whole):
        return as_often
    is_inside_range = outer and outer.size > found.size and _overlaps(found, outer)
    return outer if is_inside_range and not _closes(found, sequence) else found


def edges_of_pattern(repeat: Repeat, sequence: Sequence) -> Array:
    """Return the positions at which a pattern's steps begin, and last where they end.

    A marker lies anywhere in the step. The loop's last round ends where the sequence stops repeating, so all edges are
    moved by the distance from the last marker to there. Successive odd intervals are one stretch of other work.
    """
    is_typical = repeat.is_typical
    edges = repeat.edges[np.append(is_typical, False) | np.append(False, is_typical)]
    last_round = sequence.symbol[edges[-2] : edges[-1]]
    after = sequence.symbol[edges[-1] :][: len(last_round)]
    differs = np.flatnonzero(after != last_round[: len(after)])
    shift = int(differs[0]) if len(differs) else len(after)

    moved = edges + np.minimum(shift, np.append(np.diff(edges), shift))
    first = edges[0] + shift - len(last_round)
    lead = sequence.symbol[max(first, 0) : edges[0]]
    if first >= 0 and np.isin(lead, last_round).all():
        moved = np.append(first, moved)
    return np.unique(sequence.next_call(moved))
