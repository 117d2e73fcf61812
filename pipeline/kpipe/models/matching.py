"""Which of ncu's profiles stands for each launch of a trace.

Order proposes: wherever a stretch of ncu's launch sequence recurs in the trace, its launches line up one to one.
Duration checks each proposal, and decides for the launches that order leaves open. What neither settles stays
unmatched: a launch never gets the mean of unlike work.
"""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from kpipe.models.likeness import Classes, classify, log_time
from kpipe.models.pairs import both
from kpipe.models.workspace import NONE, Array, groups, numbered

UNMATCHED, BY_ORDER, ALIKE, BY_DURATION = range(4)  # queries/steps/events.sql names them

_SHORTEST_STRETCH = 8
_BASE = 0x9E3779B97F4A7C15
# ncu runs a kernel alone with cold caches, so its duration is only a rough guide to the trace's.
_BELIEVABLE_IN_ORDER = np.log(2.5)
_BELIEVABLE_ALONE = np.log(1.5)
_SAME_TIME = np.log(1.15)
_SAME_FLOPS = 0.06  # closer than durations can tell, so either profile serves


@dataclass
class Launches:
    """A card's launches, in the order they were made."""

    key: Array
    duration_ns: Array
    share_ns: Array


@dataclass
class Profiles:
    key: Array  # NONE for a kernel and shape that the trace does not have
    work: Array  # profiles of equal work share a number
    flops: Array
    shortest_ns: Array  # ncu's duration, had the card run at its highest clock; NaN where ncu has none
    longest_ns: Array
    sequences: list[Array]  # the profiles of each process, in order


@dataclass
class Matches:
    profile: Array
    how: Array


class _Hashes:
    """Polynomial hashes, modulo 2⁶⁴, of a sequence's windows."""

    def __init__(self, items: Array) -> None:
        self._prefix = np.zeros(len(items) + 1, np.uint64)
        np.cumsum(
            (items + 1).astype(np.uint64) * np.cumprod(np.full(len(items), _BASE, np.uint64)), out=self._prefix[1:]
        )
        self._undo = np.cumprod(np.full(len(items), pow(_BASE, -1, 2**64), np.uint64))

    def windows(self, width: int) -> Array:
        return np.asarray((self._prefix[width:] - self._prefix[:-width]) * self._undo[: len(self._prefix) - width])


def _recurrences(in_trace: Array, in_profiles: Array, work: Array, width: int) -> tuple[Array, Array]:
    """Starts in the trace and in ncu's sequence of the windows that they share and that can be read only one way."""
    hashes, first, inverse = np.unique(in_profiles, return_index=True, return_inverse=True)
    work_hashes = _Hashes(work).windows(width)
    clear = np.bincount(inverse, work_hashes != work_hashes[first][inverse]) == 0
    slot = np.minimum(np.searchsorted(hashes, in_trace), len(hashes) - 1)
    starts = np.flatnonzero((hashes[slot] == in_trace) & clear[slot])
    offsets = first[slot[starts]]

    # Where one kernel repeats, a window also fits a little further on, and may then give a launch other work.
    advance = np.diff(starts)
    slipped = np.flatnonzero((advance < width) & (advance != np.diff(offsets)))
    cases, case = np.unique(
        (offsets[slipped] * len(work) + offsets[slipped + 1]) * width + advance[slipped], return_inverse=True
    )
    agree = []
    for packed in cases.tolist():
        (earlier, later), step = divmod(packed // width, len(work)), packed % width
        agree.append(np.array_equal(work[earlier + step : earlier + width], work[later : later + width - step]))
    conflicts = slipped[~np.array(agree, bool)[case]]
    keep = np.ones(len(starts), bool)
    keep[conflicts] = keep[conflicts + 1] = False
    return starts[keep], offsets[keep]


def _by_order(key: Array, profiles: Profiles, sequence: Array, proposed: Array) -> None:
    sequence = sequence[profiles.key[sequence] != NONE]
    seen = np.flatnonzero(np.isin(key, profiles.key[sequence]))  # ncu may have been told to skip the other kernels
    width = min(len(sequence), len(seen))
    if width < 2:
        return
    shortest = min(width, _SHORTEST_STRETCH)
    trace, profiled = _Hashes(key[seen]), _Hashes(profiles.key[sequence])
    while width >= shortest and len(waiting := np.flatnonzero(proposed[seen] == NONE)) > 0.01 * len(seen):
        starts, offsets = _recurrences(trace.windows(width), profiled.windows(width), profiles.work[sequence], width)
        if len(starts):
            window = np.searchsorted(starts, waiting - width, side="right").clip(max=len(starts) - 1)
            inside = waiting - starts[window]
            covered = (inside >= 0) & (inside < width)
            proposed[seen[waiting[covered]]] = sequence[(offsets[window] + inside)[covered]]
        width //= 2


class _Judge:
    """Compares durations: the trace's classes with ncu's, and with one another."""

    def __init__(self, launches: Launches, profiles: Profiles, classes: Classes) -> None:
        self.size = np.bincount(of_launch := classes.of_launch)
        self.key, self.longest = classes.key, classes.time
        # A launch that shared the card would have been quicker alone, down to its share of the time.
        alone = np.bincount(of_launch, launches.share_ns + 1) / np.bincount(of_launch, launches.duration_ns + 1)
        self.shortest = self.longest + np.log(alone)
        self.profiles = profiles
        self.anchors: dict[int, int] = {}  # work: the class that shows how long it takes in the trace

    def distance(self, profile: int, classes: Array, scale: float = 0) -> Array:
        low, high = (log_time(ns[profile]) + scale for ns in (self.profiles.shortest_ns, self.profiles.longest_ns))
        apart = np.maximum(0, np.maximum(low - self.longest[classes], self.shortest[classes] - high))
        return np.asarray(np.nan_to_num(apart + 0.01 * np.abs(high - self.longest[classes])))

    def agrees(self, classes: Array, anchor: int, within: float = _SAME_TIME) -> Array:
        apart = np.maximum(self.shortest[classes] - self.longest[anchor], self.shortest[anchor] - self.longest[classes])
        return np.asarray(apart <= within)


def _check_order(judge: _Judge, of_launch: Array, proposed: Array) -> None:
    """Withdraw proposals for launches that take another time than the profiled one: their work differs."""
    matched = np.flatnonzero(proposed != NONE)
    packed = proposed[matched].astype(np.int64) * len(judge.size) + of_launch[matched]
    pairs, inverse = numbered(packed)
    counts = np.bincount(inverse)
    accepted = np.zeros(len(pairs), bool)
    for profile, mine in groups(pairs // len(judge.size)).items():
        classes = pairs[mine] % len(judge.size)
        distance = judge.distance(profile, classes)
        best = np.argmin(distance + 0.2 * (counts[mine] < 0.1 * counts[mine].max()))
        if distance[best] <= _BELIEVABLE_IN_ORDER:
            judge.anchors.setdefault(int(judge.profiles.work[profile]), int(classes[best]))
            accepted[mine] = judge.agrees(classes, classes[best])
    proposed[matched[~accepted[inverse]]] = NONE


def _anchor_by_duration(judge: _Judge, works: dict[int, int], classes: Array) -> None:
    """Find a class for each work of one key that order did not place."""
    loose = {work: profile for work, profile in works.items() if work not in judge.anchors}
    if len(classes) > 1 and any(np.isnan(judge.profiles.longest_ns[profile]) for profile in loose.values()):
        return
    rare = 0.05 * (judge.size[classes] < 0.02 * judge.size[classes].max())

    # Clocks and caches shift all of a kernel's durations alike, so look for the shift that lines them up best.
    def misfit(scale: float) -> float:
        return sum((judge.distance(p, classes, scale) + rare).min() for p in works.values()) + 0.5 * abs(scale)

    scale = min(np.linspace(-0.3, 0.3, 21), key=misfit) if loose and len(works) > 1 else 0
    for work, profile in loose.items():
        best = classes[np.argmin(judge.distance(profile, classes, scale) + rare)]
        if judge.distance(profile, np.array([best]))[0] <= _BELIEVABLE_ALONE:
            judge.anchors[work] = int(best)


def _by_duration(judge: _Judge) -> Array:
    """A profile for each class, where exactly one amount of work takes that long."""
    profiles = judge.profiles
    chosen = np.full(len(judge.size), NONE)
    works_of: dict[int, dict[int, int]] = defaultdict(dict)
    for profile, (key, work) in enumerate(zip(profiles.key.tolist(), profiles.work.tolist(), strict=True)):
        works_of[key].setdefault(work, profile)
    for key, classes in groups(judge.key).items():
        _anchor_by_duration(judge, works_of[key], classes)
        placed = [(profile, judge.anchors[work]) for work, profile in works_of[key].items() if work in judge.anchors]
        if not placed:
            continue
        candidates = np.array([profile for profile, _ in placed])
        apart = np.array(
            [
                np.where(judge.agrees(classes, a), abs(judge.longest[classes] - judge.longest[a]), np.inf)
                for _, a in placed
            ]
        )
        best, flops = apart.argmin(axis=0), profiles.flops[candidates]
        unlike = ~np.isclose(flops[:, None], flops[best], rtol=_SAME_FLOPS, equal_nan=True)
        contested = (unlike & (apart < apart.min(axis=0) + 0.05)).any(axis=0)
        chosen[classes] = np.where(np.isfinite(apart.min(axis=0)) & ~contested, candidates[best], NONE)
    return chosen


def _shared(group: Array, profile: Array, work: Array) -> Array:
    """For each group, one of its launches' profiles, if all that they have are of one work."""
    matched = profile != NONE
    sample = np.full(group.max() + 1, NONE)
    group, profile = group[matched], profile[matched]
    sample[group] = profile
    sample[group[work[profile] != work[sample][group]]] = NONE
    return sample


def _propose(key: Array, profiles: Profiles, planned: Array) -> Array:
    proposed = np.full(len(key), NONE, np.int32)
    sequences = {profiles.key[each].tobytes() + profiles.work[each].tobytes(): each for each in profiles.sequences}
    for sequence in sequences.values():
        if np.array_equal(profiles.key[sequence], key[planned[: len(sequence)]]):
            proposed[planned[: len(sequence)]] = sequence
        else:
            _by_order(key, profiles, sequence, proposed)
    return proposed


def match(launches: Launches, profiles: Profiles, planned: Array) -> Matches:
    """`planned` holds the positions of the launches that ncu was told to profile, if kpipe planned the pass."""
    key = launches.key
    profile, classes = both(
        len(key), lambda: _propose(key, profiles, planned), lambda: classify(key, launches.duration_ns)
    )
    judge = _Judge(launches, profiles, classes)
    _check_order(judge, classes.of_launch, profile)
    how = np.where(profile != NONE, BY_ORDER, UNMATCHED).astype(np.int8)
    left = np.flatnonzero(profile == NONE)
    place, of_launch = classes.place, classes.of_launch
    for method, offered in [
        (ALIKE, _shared(place, profile, profiles.work)[place[left]]),
        (ALIKE, _shared(of_launch, profile, profiles.work)[of_launch[left]]),
        (BY_DURATION, _by_duration(judge)[of_launch[left]]),
    ]:
        taken = (profile[left] == NONE) & (offered != NONE)
        profile[left[taken]], how[left[taken]] = offered[taken], method
    return Matches(profile, how)
