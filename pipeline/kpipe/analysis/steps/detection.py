"""Cuts the work of each process on each GPU into steps.

Steps tile the GPU's timeline: one begins when the last activity of the one before it ends. So a wait for the next
batch belongs to the step that waited.
"""

import difflib
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from kpipe.analysis.activity_columns import END_NS, GPU, MEMBER, PROCESS, START_NS
from kpipe.analysis.attribution.joining import SLOWED, Stretch
from kpipe.analysis.attribution.kernel_patterns import matching_kernels
from kpipe.analysis.attribution.labels import LABELS
from kpipe.analysis.attribution.nvtx import RANGE_TREE, SELECTED
from kpipe.analysis.attribution.paths import PATHS
from kpipe.analysis.steps import choice, layers, repeats, steadiness
from kpipe.analysis.steps.repeats import RangeInstances, Repeat
from kpipe.analysis.steps.sequence import READS, HostCalls, Sequence, call_order, running_sum
from kpipe.analysis.steps.steadiness import StepKind
from kpipe.core.arrays import NONE, Array, groups
from kpipe.core.errors import CutError
from kpipe.core.text import shortened
from kpipe.engine.context import Context
from kpipe.engine.declarations import Column, Table, node

STEP_ID = Column("step_id", np.int32, "Its row in `_steps`.")
STEADY = Column("steady", np.bool_, "Whether it belongs to a steady step.")
_MOST_SUGGESTED = 6
_SCRAMBLE = np.uint64(0x9E3779B97F4A7C15)


@dataclass
class Step:
    """One step. The public table `steps` explains the fields."""

    step_id: int
    process: int
    gpu: int
    source: str
    name: str | None
    kind: str
    start_ns: int
    end_ns: int
    first_call_ns: int
    last_call_ns: int
    activities: int
    busy_ns: float


STEPS = Table("_steps", Step)


@dataclass
class _Window:
    """The stretch of a member's activities that the run's cuts reach, and what lies around it."""

    sequence: Sequence
    previous_end_ns: int | None
    previous_call_ns: float
    next_call_ns: float

    @classmethod
    def of(cls, context: Context, ids: Array) -> "_Window | None":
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


class _Finder:
    """Finds the steps of one member after another."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._calls = HostCalls.read(context)
        self._modules = layers.KnownModules(context)
        self._paths = {path.path_id: path for path in context.read(PATHS)}
        process, *self._ranges = context.arrays(
            "SELECT process, path_id, start_ns, end_ns FROM _ranges JOIN _range_tree USING (range_id)"
            " WHERE kind <> 'operator' ORDER BY range_id"
        )
        self._ranges_of = groups(process)

    def _whole_ranges(self, window: _Window) -> RangeInstances:
        """Return the process's ranges, less those that have work outside the window."""
        own = self._ranges_of.get(window.sequence.process, np.empty(0, np.int64))
        path_id, start_ns, end_ns = (values[own] for values in self._ranges)
        is_whole = (start_ns > window.previous_call_ns) & (end_ns <= window.next_call_ns)
        return RangeInstances(path_id[is_whole], start_ns[is_whole], end_ns[is_whole])

    def _named(self, wanted: str, ranges: RangeInstances, sequence: Sequence) -> Repeat | None:
        """Return the repeat that --step names: a range, or else a kernel that each step launches once."""
        path_ids = [
            path.path_id
            for path in self._paths.values()
            for spelling in (path.path, repeats.without_numbers(path.path), path.name)
            if f"/{spelling}".endswith(f"/{wanted}")
        ]
        if path_ids:
            chosen = np.isin(ranges.path_id, path_ids)
            instances = ranges.start_ns[chosen], ranges.end_ns[chosen]
            return repeats.from_range(wanted, *instances, sequence, sequence.busy_before)
        is_marker = np.isin(sequence.kernel_ids, matching_kernels(self._context.read(LABELS), wanted))
        positions = np.flatnonzero(is_marker[sequence.symbol])
        return repeats.cut_at("kernel", wanted, positions, sequence.busy_before) if len(positions) > 1 else None

    def repeat(self, window: _Window) -> Repeat | None:
        """Return the member's step, with its edges where steps begin."""
        sequence, ranges = window.sequence, self._whole_ranges(window)
        if self._context.options.step:
            found = self._named(self._context.options.step, ranges, sequence)
        else:
            work = repeats.work_before(sequence, self._calls.times(sequence.process, loads=True))
            paths = {path_id: path.path for path_id, path in self._paths.items()}
            by_range = repeats.from_ranges(ranges, paths, sequence, work)
            found = choice.choose(repeats.from_markers(sequence, work), by_range, sequence, work[-1])
        if found and found.host_start_ns is None:
            edges = choice.edges_of_pattern(found, sequence)
            found = replace(found, edges=edges) if len(edges) > 1 else None
        if found and found.source == "pattern" and self._modules.are_layers(sequence.ids, found.edges):
            return None
        return found

    def _slowed(self, sequence: Sequence) -> list[Stretch]:
        return [each for each in self._context.read(SLOWED) if each.process == sequence.process]

    def are_slowed(self, sequence: Sequence, edges: Array) -> Array:
        """Say for each step whether any of its calls was made while kpipe's own recording slowed the host."""
        first_ns, last_ns = sequence.call_ns[edges[:-1]], sequence.call_ns[edges[1:] - 1]
        is_slowed = np.zeros(len(first_ns), bool)
        for stretch in self._slowed(sequence):
            is_slowed |= (first_ns <= stretch.end_ns) & (last_ns >= stretch.start_ns)
        return is_slowed

    def measure(self, repeat: Repeat, window: _Window) -> tuple[Array, steadiness.Measures]:
        """Return the times at which the steps begin and the last one ends, and what each did."""
        sequence, edges = window.sequence, repeat.edges
        reached_ns = np.maximum.accumulate(sequence.column(END_NS))
        asked_ns = sequence.call_ns[edges[0]] if repeat.host_start_ns is None else repeat.host_start_ns[0]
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
        scrambled = ((sequence.symbol.astype(np.uint64) + np.uint64(1)) * _SCRAMBLE) ** np.uint64(3)
        return times_ns, steadiness.Measures(
            duration_ns=np.diff(times_ns),
            busy_ns=np.diff(sequence.busy_before[edges]),
            size=np.diff(edges),
            content=np.diff(running_sum(scrambled)[edges]),
            updates=np.diff(sequence.updates_before[edges]),
            loads=loads,
            allocations=allocations,
        )

    def unmatched(self, wanted: str) -> CutError:
        """Return the error for a --step that cuts no steps."""
        known = {shortened(path.name) for path in self._paths.values()}
        known |= {kernel.label for kernel in self._context.read(LABELS)}
        near = ", ".join(map(repr, difflib.get_close_matches(wanted, sorted(known), _MOST_SUGGESTED, cutoff=0)))
        message = f"--step {wanted!r} names no range with GPU work in it, and no kernel that repeats."
        return CutError(f"{message} The nearest are {near}." if near else message, ["step"])


def _steps_of_member(context: Context, finder: _Finder, ids: Array, step_id: Array, first_id: int) -> pa.Table | None:
    """Return one member's rows, and note in `step_id` to which of them its activities belong."""
    window = _Window.of(context, ids)
    repeat = finder.repeat(window) if window else None
    if window is None or repeat is None:
        return None
    sequence, edges = window.sequence, repeat.edges
    times_ns, measures = finder.measure(repeat, window)
    is_kept = np.diff(running_sum(sequence.column(SELECTED))[edges]) > 0
    if not is_kept.any():
        return None
    measures, is_slowed = measures.only(is_kept), finder.are_slowed(sequence, edges)[is_kept]
    gpu, count = int(context.column(GPU, ids[:1])[0]), int(is_kept.sum())
    if steadiness.compiles_recur(measures):
        context.report("compiles_recur", gpu=gpu, share=np.mean(measures.loads > 0))

    numbers = np.where(is_kept, first_id + np.cumsum(is_kept) - 1, NONE)
    step_id[sequence.ids[edges[0] : edges[-1]]] = np.repeat(numbers, np.diff(edges))
    columns = {
        "step_id": numbers[is_kept],
        "process": np.full(count, sequence.process),
        "gpu": np.full(count, gpu),
        "source": pa.repeat(repeat.source, count),
        "name": pa.repeat(pa.scalar(repeat.name, pa.string()), count),
        "kind": pa.array([kind.name.lower() for kind in StepKind]).take(steadiness.classify(measures, is_slowed)),
        "start_ns": times_ns[:-1][is_kept],
        "end_ns": times_ns[1:][is_kept],
        "first_call_ns": sequence.call_ns[edges[:-1]][is_kept],
        "last_call_ns": sequence.call_ns[edges[1:] - 1][is_kept],
        "activities": measures.size,
        "busy_ns": measures.busy_ns,
    }
    return pa.table(columns).cast(STEPS.schema)


@node(
    "steps",
    reads=[*READS, *layers.READS, MEMBER, GPU, PROCESS, SELECTED, PATHS, RANGE_TREE, SLOWED, "_ranges"],
    makes=[STEP_ID, STEADY, STEPS],
)
def find_steps(context: Context) -> None:
    """Go through the processes and the GPUs that each uses."""
    finder, step_id = _Finder(context), np.full(context.activity_count, NONE, np.int32)
    tables, count = [STEPS.schema.empty_table()], 0
    for ids in groups(context.column(MEMBER)).values():
        if rows := _steps_of_member(context, finder, ids, step_id, count):
            tables.append(rows)
            count += len(rows)
    if context.options.step and not count:
        context.refuse("--step", finder.unmatched(context.options.step))

    steps = pa.concat_tables(tables).combine_chunks()
    context.write_arrays(STEPS, **{name: steps[name] for name in steps.column_names})
    (steady_ids,) = context.arrays("SELECT step_id FROM _steps WHERE kind = 'steady'")
    context.put_column(STEP_ID, step_id)
    context.put_column(STEADY, np.isin(np.arange(count + 1), steady_ids)[step_id])
