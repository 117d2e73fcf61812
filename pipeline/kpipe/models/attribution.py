"""NVTX ranges into paths, every activity into a range, and the cuts that --range, --start, --end and --gpus make."""

import difflib
from dataclasses import dataclass
from typing import Any

import numpy as np

from kpipe.errors import KpipeError
from kpipe.models import nesting
from kpipe.models.workspace import MADE_NS, NONE, Array, Workspace, groups, model

PUSH_POP, START_END, OPERATOR = range(3)
# How an activity came by its phase. queries/steps/events.sql names them.
OUTSIDE, THREAD, OTHER_THREAD, GRAPH_LAUNCH, SPAN, NO_CALL = range(6)


def escape(name: str) -> str:
    return name.replace("%", "%25").replace("/", "%2F")


@dataclass
class _Tree:
    """Every range of the run, indexed by range_id. A parent comes before its children."""

    process: Array
    tid: Array
    kind: Array
    start: Array
    end: Array
    is_users: Array
    parent: Array
    path: Array


def _paths(space: Workspace, tree: _Tree) -> list[dict[str, Any]]:
    """Number the distinct paths of each process, and fill `tree.path`. An operator takes its parent's."""
    phase = nesting.nearest(tree.parent, tree.kind != OPERATOR)
    above = phase[tree.parent].tolist()
    numbers: dict[tuple[int, int, str, str | None, str], int] = {}
    paths: list[dict[str, Any]] = []
    path_of = {NONE: NONE}
    for range_id, process, kind, domain, name in space.rows(
        "SELECT range_id, process, kind, domain, name FROM _ranges WHERE kind <> 'operator'"
    ):
        parent = path_of[above[range_id]]
        path_of[range_id] = numbers.setdefault((process, parent, kind, domain, name), len(paths))
        if path_of[range_id] == len(paths):
            part = escape(name) if domain is None else f"{escape(domain)}:{escape(name)}"
            path = part if parent == NONE else f"{paths[parent]['path']}/{part}"
            row = {"path_id": len(paths), "process": process, "kind": kind, "domain": domain, "name": name}
            paths.append(row | {"path": path, "parent_path_id": None if parent == NONE else parent})
    own = np.full(len(tree.parent) + 1, NONE)
    own[list(path_of)] = list(path_of.values())
    tree.path = own[phase]
    return paths


def matching_paths(paths: list[dict[str, Any]], wanted: list[str]) -> list[int]:
    """The paths that --range names: by name in any domain, by domain:name, or by the end of a path."""
    chosen = []
    for name in wanted:
        found = [
            row["path_id"]
            for row in paths
            if name in (row["name"], f"{row['domain']}:{row['name']}") or f"/{row['path']}".endswith(f"/{name}")
        ]
        if not found:
            known = list(dict.fromkeys(row["name"] for row in paths))
            near = difflib.get_close_matches(name, known, n=8, cutoff=0)
            hint = f"The nearest are {', '.join(map(repr, near))}." if near else "It has no NVTX ranges at all."
            raise KpipeError(f"--range {name!r} names no range in the trace. {hint}")
        chosen += found
    return chosen


def _open_spans(tree: _Tree, spans: Array, times: Array) -> Array:
    return nesting.Stack(spans, tree.start, tree.end, max_depth=np.inf).at(times)


def _span_members(tree: _Tree, activities_of: dict[int, Array], call_ns: Array) -> tuple[Array, Array]:
    """(range, activity) for each start/end path: every call its process made while one instance was open, once."""
    range_ids, activity_ids = [np.empty(0, np.int64)], [np.empty(0, np.int64)]
    spans = np.flatnonzero(tree.kind == START_END)
    for process, its_spans in groups(tree.process[spans]).items():
        mine = activities_of.get(process, activity_ids[0])
        mine = mine[np.argsort(call_ns[mine], kind="stable")]
        times = call_ns[mine]
        for instances in groups(tree.path[spans[its_spans]]).values():
            instances = spans[its_spans[instances]]
            first, last = np.searchsorted(times, [tree.start[instances[0]], tree.end[instances].max()])
            holder = _open_spans(tree, instances, times[first:last])
            range_ids.append(holder[holder != NONE])
            activity_ids.append(mine[first:last][holder != NONE])
    return np.concatenate(range_ids), np.concatenate(activity_ids)


def _kept_by_name(tree: _Tree, chosen: list[int]) -> Array:
    """The named ranges and those inside them. An extra last entry, False, answers for NONE."""
    named = np.isin(tree.path[:-1], chosen) & (tree.kind != OPERATOR)
    kept = nesting.nearest(tree.parent, named) != NONE
    spans = np.flatnonzero(named & (tree.kind == START_END))
    for process, its_spans in groups(tree.process[spans]).items():
        mine = np.flatnonzero(tree.process == process)
        holder = _open_spans(tree, spans[its_spans], tree.start[mine])
        kept[mine] |= (holder != NONE) & (tree.end[mine] <= tree.end[holder])
    return np.asarray(kept)


def _cut(
    space: Workspace, tree: _Tree, paths: list[dict[str, Any]], range_id: Array, members: tuple[Array, Array]
) -> tuple[Array, Array]:
    """Which activities and which ranges the tables keep."""
    options = space.options
    selected, kept = np.ones(len(range_id), bool), np.append(np.ones(len(tree.kind), bool), False)
    if options.ranges:
        chosen = matching_paths(paths, options.ranges)
        kept = _kept_by_name(tree, chosen)
        selected = kept[range_id]
        named = np.isin(tree.path[members[0]], chosen)
        selected[members[1][named]] = True
        orphans = ~kept[range_id[members[1][named]]]  # their own range reaches outside the start/end range
        range_id[members[1][named][orphans]] = members[0][named][orphans]
    if options.gpus:
        selected &= np.isin(space.each["gpu"], space.arrays("SELECT gpu FROM _cards WHERE chosen")[0])
    if options.start_ns is not None or options.end_ns is not None:
        first = -(2**62) if options.start_ns is None else options.start_ns
        last = 2**62 if options.end_ns is None else options.end_ns
        starts = space.each["start_ns"]
        selected &= (starts >= first) & (starts < last)
        if len(starts) and not selected.any():
            raise KpipeError(
                "--start and --end leave no GPU activity: "
                f"the trace has it from {starts.min() / 1e9:.6f} s to {starts.max() / 1e9:.6f} s"
            )
        # The host runs ahead of the card, so a range can end before the work that it launched begins.
        needed = np.append((tree.end > first) & (tree.start < last), False)
        holders = np.unique(np.concatenate([range_id[selected], members[0][selected[members[1]]]]))
        while len(holders := holders[holders != NONE]):
            needed[holders] = True
            holders = np.unique(tree.parent[holders])
        kept &= needed
    return selected, kept


@model(needs="_activities _ranges _processes _cards", makes="_attribution _range_tree _paths _span_members")
def attribute(space: Workspace) -> None:
    columns = space.arrays(
        f"SELECT process, tid, CASE kind WHEN 'start_end' THEN {START_END} WHEN 'operator' THEN {OPERATOR} ELSE"
        f" {PUSH_POP} END, start_ns, end_ns, kind = 'push_pop' AND domain IS NULL, {NONE}::BIGINT, 0 FROM _ranges"
    )
    tree = _Tree(*columns)
    process, tid, call_ns, in_graph = (
        space.each[name] for name in ("process", f"coalesce(tid, {NONE})", MADE_NS, "in_graph")
    )
    captured, capture_tid, capture_ns = space.arrays(
        "SELECT activity_id, capture_tid, capture_ns FROM _activities WHERE capture_ns IS NOT NULL"
    )
    range_id, graph_range_id = np.full((2, len(process)), NONE, np.int32)
    how = np.where(tid == NONE, NO_CALL, OUTSIDE).astype(np.int8)
    activities_of = {number: each[tid[each] != NONE] for number, each in groups(process).items()}
    ranges_of = groups(tree.process)

    for number, pid, autograd in space.rows("SELECT process, pid, autograd_tids FROM _processes"):
        if number not in ranges_of:
            continue
        mine, calls = ranges_of[number], activities_of.get(number, captured[:0])
        stacked, spans = mine[tree.kind[mine] != START_END], mine[tree.kind[mine] == START_END]
        ranges = nesting.Ranges(
            tree.tid[stacked],
            tree.start[stacked],
            tree.end[stacked],
            tree.kind[stacked] == PUSH_POP,
            tree.is_users[stacked],
        )
        made = (tid, call_ns) if len(calls) == len(tid) else (tid[calls], call_ns[calls])
        threads = nesting.Threads(ranges, pid, [int(t) for t in autograd.split(",") if t], *made)
        ids = np.append(stacked, NONE)
        tree.parent[stacked] = ids[threads.parent]
        found, borrowed = threads.locate(*made)
        range_id[calls] = ids[found]
        in_phase = nesting.nearest(threads.parent, ranges.is_phase)[found] != NONE
        how[calls[in_phase]] = np.where(borrowed, OTHER_THREAD, THREAD)[in_phase]
        loose = calls[found == NONE]
        range_id[loose] = _open_spans(tree, spans, call_ns[loose])
        how[loose[range_id[loose] != NONE]] = SPAN
        nodes = process[captured] == number
        graph_range_id[captured[nodes]] = ids[threads.locate(capture_tid[nodes], capture_ns[nodes])[0]]
    how[in_graph & (how != OUTSIDE) & (how != NO_CALL)] = GRAPH_LAUNCH

    paths = _paths(space, tree)
    members = _span_members(tree, activities_of, call_ns)
    selected, kept = _cut(space, tree, paths, range_id, members)
    phase = nesting.nearest(tree.parent, tree.kind != OPERATOR).astype(np.int32)
    space.each.store(
        selected=selected,
        range_id=range_id,
        phase_range_id=phase[range_id],
        path_id=tree.path.astype(np.int32)[range_id],
        graph_range_id=graph_range_id,
        how=how,
    )
    parent = np.where(kept[tree.parent], tree.parent, NONE)
    space.put(
        "_range_tree",
        range_id=np.arange(len(parent)),
        kept=kept[:-1],
        parent_id=parent,
        parent_phase_id=np.where(kept[phase[parent]], phase[parent], NONE),
        path_id=tree.path[:-1],
    )
    space.put_records(
        "_paths", paths, path_id=int, parent_path_id=int, process=int, kind=str, domain=str, name=str, path=str
    )
    space.put("_span_members", range_id=members[0], activity_id=members[1])
