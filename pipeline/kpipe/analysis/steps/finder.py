"""Finds where one process's steps on one GPU begin and end, and measures each."""

import difflib
from dataclasses import dataclass

import numpy as np

from kpipe.analysis.activity_columns import END_NS, PROCESS, START_NS
from kpipe.analysis.attribution.joining import SLOWED, Stretch
from kpipe.analysis.attribution.kernel_patterns import matching_kernels
from kpipe.analysis.attribution.labels import LABELS
from kpipe.analysis.attribution.nvtx import RANGE_TREE, SELECTED
from kpipe.analysis.attribution.paths import PATHS, matching_paths
from kpipe.analysis.steps import cutting, evidence, layers, repeats, serving, steadiness
from kpipe.analysis.steps import sequence as sequences
from kpipe.analysis.steps.cutting import Cut
from kpipe.analysis.steps.repeats import RangeInstances, Repeat
from kpipe.analysis.steps.sequence import HostCalls, Sequence, call_order, running_sum, scrambled
from kpipe.core.arrays import Array, groups
from kpipe.core.errors import CutError
from kpipe.core.text import shortened
from kpipe.engine.context import Context
from kpipe.engine.declarations import Resource

READS: list[Resource] = [*sequences.READS, *layers.READS, SELECTED, PATHS, RANGE_TREE, SLOWED, "_ranges"]
READS += ["_lost_launches", "_pauses"]
BY_UPDATES = "updates"  # for --step
_MOST_SUGGESTED = 6
_SERVERS_MARKS = """
SELECT range_id, name FROM _ranges
WHERE kind <> 'operator'
    AND (starts_with(name, 'execute_') OR starts_with(name, 'step[') OR contains(name, '_forward_step'))
"""


@dataclass
class Window:
    """The launches that --range, --start and --end keep, with the times of those just before and after them."""

    sequence: Sequence
    previous_end_ns: int | None
    previous_call_ns: float
    next_call_ns: float

    @classmethod
    def of(cls, context: Context, ids: Array) -> "Window | None":
        ids, call_ns = call_order(context, ids)
        kept = np.flatnonzero(context.column(SELECTED, ids))
        if not len(kept):
            return None
        first, last = kept[0], kept[-1] + 1
        if context.options.start_ns is None and context.options.end_ns is None:  # --range keeps parts of whole steps
            spare = (last - first) // max(1, np.count_nonzero(np.diff(kept) > 1))
            first, last = (max(0, first - spare), last + spare) if len(kept) < last - first else (first, last)
        sequence = Sequence(context, int(context.column(PROCESS, ids[:1])[0]), ids[first:last], call_ns[first:last])
        previous_end_ns = int(context.column(END_NS, ids[:first]).max()) if first else None
        previous_call_ns = call_ns[first - 1] if first else -np.inf
        return cls(sequence, previous_end_ns, previous_call_ns, call_ns[last] if last < len(ids) else np.inf)


@dataclass
class Found:
    """The steps of one process on one GPU. `times_ns` has the start of each, and then the end of the last."""

    sequence: Sequence
    ranges: RangeInstances
    cut: Cut
    times_ns: Array
    measures: steadiness.Measures
    last_calls_ns: Array
    is_slowed: Array  # by kpipe's own recording
    is_incomplete: Array  # whether the trace lacks some of its work, or of that just before it


class Finder:
    """Reads what all processes share, and then finds the steps of one after another."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._calls = HostCalls.read(context)
        self._modules = layers.KnownModules(context)
        process, *columns = context.arrays(
            "SELECT process, range_id, path_id, start_ns, end_ns FROM _ranges JOIN _range_tree USING (range_id)"
            " WHERE kind <> 'operator' ORDER BY range_id"
        )
        served = {range_id: mark for range_id, name in context.tuples(_SERVERS_MARKS) if (mark := serving.parse(name))}
        self._ranges = RangeInstances(context.read(PATHS), served, *columns)
        self._ranges_of = groups(process)
        self._unrecorded = [
            context.arrays(f"SELECT process, time_ns FROM {table} ORDER BY time_ns")
            for table in ("_lost_launches", "_pauses")
        ]

    def _whole_ranges(self, window: Window) -> RangeInstances:
        """Return the process's ranges, less those that have work outside the window."""
        own = self._ranges.only(self._ranges_of.get(window.sequence.process, np.empty(0, np.int64)))
        return own.only((own.start_ns > window.previous_call_ns) & (own.end_ns <= window.next_call_ns))

    def _named(self, wanted: str, ranges: RangeInstances, sequence: Sequence) -> Repeat | None:
        """Return the repeat that --step names: a range, the updates, or else a kernel that each step launches once."""
        if path_ids := matching_paths(ranges.paths, wanted):
            chosen = ranges.only(np.isin(ranges.path_id, path_ids))
            return repeats.from_range(wanted, chosen, sequence, sequence.busy_before)
        if wanted == BY_UPDATES:
            return evidence.from_updates(sequence, sequence.busy_before)
        is_marker = np.isin(sequence.kernel_ids, matching_kernels(self._context.read(LABELS), wanted))
        positions = np.flatnonzero(is_marker[sequence.symbol])
        return repeats.cut_at("kernel", wanted, positions, sequence.busy_before) if len(positions) > 1 else None

    def find(self, window: Window) -> Found | None:
        """Return the steps, or None if there are none."""
        sequence, ranges, wanted = window.sequence, self._whole_ranges(window), self._context.options.step
        work = repeats.work_before(sequence, self._calls.times(sequence.process, loads=True))
        repeat = self._named(wanted, ranges, sequence) if wanted else cutting.main_repeat(sequence, ranges, work, True)
        if not repeat or not (main := cutting.loop_of(repeat, sequence)):
            return None
        cut = cutting.cut(main, sequence, ranges, work)
        is_guess = repeat.source == "pattern" and repeat.evidence not in ("update", "hook")
        if is_guess and self._modules.are_layers(sequence.ids, cut.edges):
            return None
        times_ns, measures = self._measure(cut, window)
        last_calls_ns = sequence.call_ns[cut.edges[1:] - 1]
        is_slowed, is_incomplete = self._are_slowed(sequence, cut.edges), self._are_incomplete(sequence, cut.edges)
        # The hook slows only a model's first steps. A bare loop inside those is set-up, as when a compiler tunes.
        if repeat.evidence == "loop" and is_slowed.all():
            return None
        return Found(sequence, ranges, cut, times_ns, measures, last_calls_ns, is_slowed, is_incomplete)

    def _are_incomplete(self, sequence: Sequence, edges: Array) -> Array:
        """What is lost between two steps may be of either. A pause in the recording only lengthens the later one."""
        lost_ns, resumed_ns = (times[process == sequence.process] for process, times in self._unrecorded)
        if not len(lost_ns) and not len(resumed_ns):
            return np.zeros(len(edges) - 1, bool)
        calls_ns = np.concatenate([[sequence.call_ns[0]], sequence.call_ns, [np.inf]])
        before_ns, last_ns, next_ns = calls_ns[edges[:-1]], calls_ns[edges[1:]], calls_ns[edges[1:] + 1]
        has_loss = np.searchsorted(lost_ns, next_ns) > np.searchsorted(lost_ns, before_ns)
        has_pause = np.searchsorted(resumed_ns, last_ns, "right") > np.searchsorted(resumed_ns, before_ns, "right")
        return np.asarray(has_loss | has_pause)

    def _slowed(self, sequence: Sequence) -> list[Stretch]:
        return [each for each in self._context.read(SLOWED) if each.process == sequence.process]

    def _are_slowed(self, sequence: Sequence, edges: Array) -> Array:
        """Say for each step whether any of its calls was made while kpipe's own recording slowed the host."""
        first_ns, last_ns = sequence.call_ns[edges[:-1]], sequence.call_ns[edges[1:] - 1]
        is_slowed = np.zeros(len(first_ns), bool)
        for stretch in self._slowed(sequence):
            is_slowed |= (first_ns <= stretch.end_ns) & (last_ns >= stretch.start_ns)
        return is_slowed

    def _measure(self, cut: Cut, window: Window) -> tuple[Array, steadiness.Measures]:
        """Return the times at which the steps begin and the last one ends, and what each did."""
        sequence, edges, first = window.sequence, cut.edges, cut.repeats[cut.origin[0]]
        reached_ns = np.maximum.accumulate(sequence.column(END_NS))
        asked_ns = sequence.call_ns[edges[0]] if first.host_start_ns is None else first.host_start_ns[0]
        previous_ns = reached_ns[edges[0] - 1] if edges[0] else window.previous_end_ns
        first_activity_ns = sequence.column(START_NS)[edges[0] : edges[1]].min()
        times_ns = np.append(0, reached_ns[edges[1:] - 1])
        times_ns[0] = min(max(asked_ns, previous_ns or asked_ns), first_activity_ns)
        # The first step also has the wait before it, unless that is set-up and so longer than any later step.
        if previous_ns is not None and times_ns[1] - previous_ns <= np.diff(times_ns).max():
            times_ns[0] = min(previous_ns, first_activity_ns)
        # The time that the hook took between two steps, as to save its trace, goes to the earlier one.
        first_calls_ns = sequence.call_ns[edges[:-1]]
        for stretch in self._slowed(sequence):
            if 0 < (step := np.searchsorted(first_calls_ns, stretch.end_ns, side="right")) < len(first_calls_ns):
                times_ns[step] = max(times_ns[step], min(stretch.end_ns, times_ns[step + 1]))

        last_calls_ns = np.append(asked_ns, sequence.call_ns[edges[1:] - 1])
        loads, allocations = (
            np.diff(np.searchsorted(self._calls.times(sequence.process, are_loads), last_calls_ns))
            for are_loads in (True, False)
        )
        return times_ns, steadiness.Measures(
            duration_ns=np.diff(times_ns),
            busy_ns=np.diff(sequence.busy_before[edges]),
            size=np.diff(edges),
            content=np.diff(running_sum(scrambled(sequence.symbol))[edges]),
            updates=np.diff(running_sum(sequence.is_update)[edges]),
            loads=loads,
            allocations=allocations,
        )

    def unmatched(self, wanted: str) -> CutError:
        """Return the error for a --step that cuts no steps."""
        known = {shortened(path.name) for path in self._ranges.paths}
        known |= {kernel.label for kernel in self._context.read(LABELS)}
        near = ", ".join(map(repr, difflib.get_close_matches(wanted, sorted(known), _MOST_SUGGESTED, cutoff=0)))
        message = f"--step {wanted!r} names no range with GPU work in it, and no kernel that repeats."
        return CutError(f"{message} The nearest are {near}." if near else message, ["step"])
