"""Attributes every activity to the NVTX range in which it was asked for.

The GPU runs behind the host, so what counts is the time of an activity's API call, and not when it ran. A phase is a
range that the user or a library named. An operator is a range that a framework opens around each of its calls.
"""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from kpipe.analysis.activity_columns import CALL_NS, GPU, PROCESS, START_NS, TID
from kpipe.analysis.attribution import range_tree
from kpipe.analysis.attribution.cuts import Cut, SpanMembers
from kpipe.analysis.attribution.paths import (
    PATHS,
    Forest,
    RangeKind,
    RangePath,
    matching_paths,
    number_paths,
    unmatched_range,
)
from kpipe.analysis.merge.gpus import GPUS
from kpipe.analysis.merge.processes import PROCESSES, RunProcess
from kpipe.core.arrays import EARLIEST_NS, LATEST_NS, NONE, Array, groups
from kpipe.core.errors import CutError
from kpipe.core.nesting import nearest
from kpipe.engine.context import Context
from kpipe.engine.declarations import ACTIVITIES, Column, Table, node


class Attribution(IntEnum):
    """How an activity came by its phase. `launches.attribution` explains each."""

    NONE = 0
    THREAD = 1
    OTHER_THREAD = 2
    GRAPH = 3
    START_END = 4
    NO_CALL = 5


SELECTED = Column("selected", np.bool_, "Whether the run's cuts keep it.")
RANGE_ID = Column("range_id", np.int32, "The innermost range at its call.")
PHASE_RANGE_ID = Column("phase_range_id", np.int32, "The innermost range at its call that is no operator.")
PATH_ID = Column("path_id", np.int32, "That range's row in `_paths`.")
GRAPH_RANGE_ID = Column("graph_range_id", np.int32, "For a graph's node, the innermost range when it was captured.")
ATTRIBUTION = Column("attribution", np.int8, "How it came by its phase.", members=Attribution)
_IN_GRAPH = Column("in_graph", np.bool_, "Whether it ran as part of a graph.", sql="in_graph")


@dataclass
class TreeNode:
    """A range's place in the tree of those that the run keeps."""

    range_id: int
    kept: bool
    parent_id: int | None
    parent_phase_id: int | None
    path_id: int | None


@dataclass
class SpanMember:
    """A start/end range and an activity whose call was made while it was open."""

    range_id: int
    activity_id: int


RANGE_TREE = Table("_range_tree", TreeNode)
SPAN_MEMBERS = Table("_span_members", SpanMember)


def _read_forest(context: Context) -> Forest:
    """Read all ranges. None has a parent yet."""
    kind = " ".join(f"WHEN '{kind.name.lower()}' THEN {kind.value}" for kind in RangeKind)
    return Forest(
        *context.arrays(
            f"SELECT process, tid, CASE kind {kind} END, start_ns, end_ns, kind = 'push_pop' AND domain IS NULL,"
            f" {NONE}::BIGINT FROM _ranges"
        )
    )


class _Locator:
    """Finds the range of each activity's call, a process at a time, and fills in the forest's parents on the way."""

    def __init__(self, context: Context, forest: Forest) -> None:
        self._forest = forest
        self._process = context.column(PROCESS)
        self._tid, self._call_ns = context.column(TID), context.column(CALL_NS)
        self._nodes, self._capture_tid, self._capture_ns = context.arrays(
            "SELECT activity_id, capture_tid, capture_ns FROM _activities WHERE capture_ns IS NOT NULL"
        )
        self._called_by = {process: ids[self._tid[ids] != NONE] for process, ids in groups(self._process).items()}
        self.range_id = np.full(len(self._tid), NONE, np.int32)
        self.graph_range_id = np.full(len(self._tid), NONE, np.int32)
        self.attribution = np.where(self._tid == NONE, Attribution.NO_CALL, Attribution.NONE).astype(np.int8)

    def _calls(self, process: int) -> Array:
        return np.asarray(self._called_by.get(process, ()), np.int64)

    def locate(self, process: RunProcess, its_ranges: Array) -> None:
        forest, calls = self._forest, self._calls(process.process)
        is_span = forest.kind[its_ranges] == RangeKind.START_END
        stacked, spans = its_ranges[~is_span], its_ranges[is_span]
        is_phase = forest.kind[stacked] == RangeKind.PUSH_POP
        ranges = range_tree.Ranges(
            forest.tid[stacked], forest.start[stacked], forest.end[stacked], is_phase, forest.is_users[stacked]
        )
        picked = slice(None) if len(calls) == len(self._tid) else calls  # a slice copies nothing
        tid, call_ns = self._tid[picked], self._call_ns[picked]
        threads = range_tree.Threads(ranges, process.pid, process.autograd_tids, tid, call_ns)
        range_ids = np.append(stacked, NONE)  # from positions in `ranges` to ids in the run
        forest.parent[stacked] = range_ids[threads.parent]

        innermost, is_borrowed = threads.locate(tid, call_ns)
        self.range_id[calls] = range_ids[innermost]
        in_phase = nearest(threads.parent, is_phase)[innermost] != NONE
        self.attribution[calls[in_phase]] = np.where(is_borrowed, Attribution.OTHER_THREAD, Attribution.THREAD)[
            in_phase
        ]

        outside = calls[innermost == NONE]
        self.range_id[outside] = forest.open_at(spans, self._call_ns[outside])
        self.attribution[outside[self.range_id[outside] != NONE]] = Attribution.START_END

        own = self._process[self._nodes] == process.process
        captured_in, _ = threads.locate(self._capture_tid[own], self._capture_ns[own])
        self.graph_range_id[self._nodes[own]] = range_ids[captured_in]

    def span_members(self, path_of: Array) -> SpanMembers:
        """Pair each start/end path with every call that its process made while an instance was open, once."""
        forest = self._forest
        range_ids, activity_ids = [np.empty(0, np.int64)], [np.empty(0, np.int64)]
        spans = np.flatnonzero(forest.kind == RangeKind.START_END)
        for process, positions in groups(forest.process[spans]).items():
            its_spans, calls = spans[positions], self._calls(process)
            calls = calls[np.argsort(self._call_ns[calls], kind="stable")]
            times = self._call_ns[calls]
            for of_path in groups(path_of[its_spans]).values():
                instances = its_spans[of_path]
                first, last = np.searchsorted(times, [forest.start[instances[0]], forest.end[instances].max()])
                holder = forest.open_at(instances, times[first:last])
                range_ids.append(holder[holder != NONE])
                activity_ids.append(calls[first:last][holder != NONE])
        return SpanMembers(np.concatenate(range_ids), np.concatenate(activity_ids))


def _apply_options(context: Context, cut: Cut, paths: list[RangePath], path_of: Array) -> None:
    options = context.options
    if options.ranges:
        chosen = []
        for name in options.ranges:
            if not (found := matching_paths(paths, name)):
                context.refuse(f"--range {name}", unmatched_range(paths, name))
            chosen += found
        cut.keep_paths(chosen, path_of)
    if options.gpus:
        cut.selected &= np.isin(context.column(GPU), [gpu.gpu for gpu in context.read(GPUS) if gpu.chosen])
    if options.start_ns is not None or options.end_ns is not None:
        first_ns = EARLIEST_NS if options.start_ns is None else options.start_ns
        last_ns = LATEST_NS if options.end_ns is None else options.end_ns
        start = context.column(START_NS)
        cut.keep_between(first_ns, last_ns, start)
        if len(start) and not cut.selected.any():
            whose = "the first ranks have" if context.is_part else "the trace has"
            span = f"{whose} it from {start.min() / 1e9:.6f} s to {start.max() / 1e9:.6f} s"
            error = CutError(f"--start and --end leave no GPU activity: {span}", ["start_ns", "end_ns"])
            context.refuse("--start", error)


@node(
    "NVTX attribution",
    reads=[ACTIVITIES, PROCESS, GPU, START_NS, CALL_NS, TID, _IN_GRAPH, "_ranges", PROCESSES, GPUS],
    makes=[SELECTED, RANGE_ID, PHASE_RANGE_ID, PATH_ID, GRAPH_RANGE_ID, ATTRIBUTION, RANGE_TREE, PATHS, SPAN_MEMBERS],
)
def attribute_to_ranges(context: Context) -> None:
    """Nest the ranges, place each activity in one, and apply the run's cuts."""
    forest = _read_forest(context)
    locator = _Locator(context, forest)
    processes = context.read(PROCESSES)
    for process, its_ranges in groups(forest.process).items():
        locator.locate(processes[process], its_ranges)
    attribution = locator.attribution
    has_phase = (attribution != Attribution.NONE) & (attribution != Attribution.NO_CALL)
    attribution[has_phase & context.column(_IN_GRAPH)] = Attribution.GRAPH

    phases = context.tuples("SELECT range_id, process, kind, domain, name FROM _ranges WHERE kind <> 'operator'")
    named = [*context.options.ranges, context.options.step or ""]
    asked_for = {piece for name in named for part in name.split("/") for piece in (name, part, part.partition(":")[2])}
    paths, path_of = number_paths(forest, phases, asked_for)
    members = locator.span_members(path_of)
    cut = Cut(forest, locator.range_id, members)
    _apply_options(context, cut, paths, path_of)

    phase = forest.phases().astype(np.int32)
    context.put_column(SELECTED, cut.selected)
    context.put_column(RANGE_ID, locator.range_id)
    context.put_column(PHASE_RANGE_ID, phase[locator.range_id])
    context.put_column(PATH_ID, path_of.astype(np.int32)[locator.range_id])
    context.put_column(GRAPH_RANGE_ID, locator.graph_range_id)
    context.put_column(ATTRIBUTION, attribution)
    parent = np.where(cut.kept[forest.parent], forest.parent, NONE)
    context.write_arrays(
        RANGE_TREE,
        range_id=np.arange(len(parent)),
        kept=cut.kept[:-1],
        parent_id=parent,
        parent_phase_id=np.where(cut.kept[phase[parent]], phase[parent], NONE),
        path_id=path_of[:-1],
    )
    context.write(PATHS, paths)
    context.write_arrays(SPAN_MEMBERS, range_id=members.range_id, activity_id=members.activity_id)
