"""Finds the stretches that repeat in a sequence of launches: the candidates for a step.

A marker is a kernel that a loop launches once each time round, so its launches cut the sequence into intervals of
about equal length. Every kernel is a possible marker, and so is a kernel with one shape, or after one other kernel.
The instances of an NVTX range cut the sequence likewise. The cost is linear in the launches.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from kpipe.analysis.attribution.paths import RangePath
from kpipe.analysis.roofline.profiles import KERNEL_AND_SHAPE
from kpipe.analysis.steps.sequence import Sequence, running_sum
from kpipe.analysis.steps.serving import Served
from kpipe.core.arrays import Array, factorize, groups

Source = Literal["range", "profiler_step", "pattern", "kernel"]

FEWEST_REPEATS = 3
MORE_OFTEN = 1.5  # a repeat that comes this many times as often as another lies inside it
ALIKE_SIZE = 0.15  # intervals whose launch counts differ by up to this share are of one kind
_MARKERS_OF_ONE_COUNT = 3  # kernels that come equally often cut alike, so a few of them are tried
_AUTOTUNING_S, _SET_UP_WEIGHT = 1.0, 0.05
_GETTING_GOING = 0.02  # a share of the kernels' time


@dataclass
class Repeat:
    """A way to cut a sequence. Interval i runs from position edges[i] up to edges[i + 1]."""

    source: Source
    name: str | None
    edges: Array
    work: Array  # for each interval; for a range, only the work inside it
    all_work: float  # between the first edge and the last
    evidence: str  # as in the table `steps`
    is_by_marker: bool = False  # whether its edges are a kernel's launches, which may lie anywhere in a step
    other_reading: str | None = None  # a range that could be taken for the step as well
    # These three have an entry for each instance of a range.
    host_start_ns: Array | None = None
    own_ends: Array | None = None  # the position after its last launch
    served: list[Served] | None = None

    @cached_property
    def sizes(self) -> Array:
        """The number of activities in each interval."""
        return np.diff(self.edges)

    @cached_property
    def size(self) -> int:
        """Their median."""
        return int(np.partition(self.sizes, len(self.sizes) // 2)[len(self.sizes) // 2])

    @cached_property
    def is_typical(self) -> Array:
        """Whether each interval has about the usual size."""
        return np.asarray(np.abs(self.sizes - self.size) <= ALIKE_SIZE * self.size)

    @cached_property
    def count(self) -> int:
        """How often it repeats. Every instance of a range counts."""
        return int(self.is_typical.sum()) if self.is_by_marker else len(self.sizes)

    @cached_property
    def held(self) -> float:
        """The work in the intervals that count."""
        return float(self.work[self.is_typical].sum() if self.is_by_marker else self.work.sum())

    @property
    def density(self) -> float:
        """The share that it holds of the work from its first edge to its last."""
        return self.held / max(self.all_work, 1e-9)


def work_before(sequence: Sequence, loads_ns: Array) -> Array:
    """Return the running sum of the GPU time by which candidates are weighed.

    Two kinds of set-up can be most of a short program's GPU time, and count for little here. One is the copying of a
    model to the GPU before the kernels get going. The other is an autotuner, which loads a kernel, repeats it for a
    moment, and loads the next.
    """
    work, crosses_bus = np.diff(sequence.busy_before), sequence.is_upload | sequence.is_download
    computed = np.cumsum(np.where(crosses_bus, 0, work))
    is_set_up = crosses_bus & (computed < _GETTING_GOING * computed[-1])
    if len(loads_ns) > 1:
        is_tuning = np.concatenate([[False], np.diff(loads_ns) < _AUTOTUNING_S * 1e9, [False]])
        is_set_up |= is_tuning[np.searchsorted(loads_ns, sequence.call_ns)]
    work[is_set_up] *= _SET_UP_WEIGHT
    return running_sum(work)


def cut_at(source: Source, name: str | None, edges: Array, work: Array, sign: str | None = None) -> Repeat:
    """Return the repeat with these edges, which a `sign` gives or else a marker. `work` is a running sum."""
    all_work = float(work[edges[-1]] - work[edges[0]])
    return Repeat(source, name, edges, np.diff(work[edges]), all_work, sign or "mark", is_by_marker=not sign)


def _markers(symbol: Array) -> Iterator[Array]:
    """Yield the positions of a few symbols for each number of times that a symbol comes."""
    counts = np.bincount(symbol)
    tried = [each[:_MARKERS_OF_ONE_COUNT] for count, each in groups(counts).items() if count >= FEWEST_REPEATS]
    if tried:
        positions = np.flatnonzero(np.isin(np.arange(len(counts)), np.concatenate(tried))[symbol])
        yield from (positions[each] for each in groups(symbol[positions]).values())


def from_markers(sequence: Sequence, work: Array) -> Iterator[Repeat]:
    """Yield the repeats that kernels mark."""
    alone = sequence.symbol
    with_shape = factorize(sequence.column(KERNEL_AND_SHAPE))[1]
    with_previous = factorize(np.roll(alone, 1).astype(np.int64) * len(sequence.kernel_ids) + alone)[1]
    for symbol in alone, with_shape, with_previous:
        for positions in _markers(symbol):
            yield cut_at("pattern", None, positions, work)


@dataclass
class RangeInstances:
    """Ranges in order of start. `served` has what the marks of a server say, by range_id."""

    paths: list[RangePath]
    served: dict[int, Served]
    range_id: Array
    path_id: Array
    start_ns: Array
    end_ns: Array

    def only(self, picked: Array) -> "RangeInstances":
        """Return some of them."""
        arrays = self.range_id, self.path_id, self.start_ns, self.end_ns
        return RangeInstances(self.paths, self.served, *(each[picked] for each in arrays))


def from_range(name: str, ranges: RangeInstances, sequence: Sequence, work: Array) -> Repeat | None:
    """Return the repeat that the outermost of these ranges make, or None if none has work in the sequence."""
    first, last = np.searchsorted(sequence.call_ns, ranges.start_ns), np.searchsorted(sequence.call_ns, ranges.end_ns)
    last = np.maximum(last, np.searchsorted(sequence.call_ns, ranges.start_ns, side="right"))
    is_outermost = first >= np.append(0, np.maximum.accumulate(last)[:-1])
    counts = (last > first) & is_outermost
    if not counts.any():
        return None
    first, last, ranges = first[counts], last[counts], ranges.only(counts)
    source: Source = "profiler_step" if name.startswith("ProfilerStep") else "range"
    edges = np.append(first, last[-1])
    found = Repeat(source, name, edges, work[last] - work[first], work[edges[-1]] - work[edges[0]], "mark")
    found.host_start_ns, found.own_ends = ranges.start_ns, last
    if ranges.served and ranges.served.keys() >= set(ranges.range_id.tolist()):
        found.served = [ranges.served[range_id] for range_id in ranges.range_id.tolist()]
    return found


def from_server(ranges: RangeInstances, sequence: Sequence, work: Array) -> Repeat | None:
    """Return the steps that a server has marked."""
    marks = ranges.only(np.isin(ranges.range_id, list(ranges.served)))
    return from_range(ranges.paths[marks.path_id[0]].name, marks, sequence, work) if len(marks.path_id) else None


def from_ranges(ranges: RangeInstances, sequence: Sequence, work: Array) -> Iterator[Repeat]:
    """Yield a repeat for each path."""
    for path_id, instances in groups(ranges.path_id).items():
        if repeat := from_range(ranges.paths[path_id].path.rpartition("/")[2], ranges.only(instances), sequence, work):
            yield repeat
