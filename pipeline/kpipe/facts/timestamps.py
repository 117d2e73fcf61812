"""Tells the activities whose times cannot be right. Profilers write such records when a timestamp went missing."""

import numpy as np
import pyarrow as pa

from kpipe.core.arrays import EARLIEST_NS, NONE, Array

_CLOCKS_AGREE_NS = 1_000_000
_FAR_TOO_EARLY_NS = 1_000_000_000
_LONGEST_OVERLAP_NS = 1_000_000  # a kernel may start before the last of its stream ends, but cannot leave it far behind


def _column(activities: pa.Table, name: str, unknown: int) -> Array:
    return np.asarray(activities[name].fill_null(unknown).to_numpy())


def _outlast_their_successors(activities: pa.Table, start: Array, end: Array) -> Array:
    """A graph's branches can share a stream, so only the work of two different calls is compared."""
    found = np.zeros(len(start), bool)
    if not (end - start > _LONGEST_OVERLAP_NS).any() or (end[:-1] <= end[1:] + _LONGEST_OVERLAP_NS).all():
        return found
    process, gpu, stream, call = (_column(activities, name, NONE) for name in ("process", "gpu", "stream", "call_ns"))
    order = np.lexsort((start, stream, gpu, process))
    this, following = order[:-1], order[1:]
    in_one_stream = np.all([each[this] == each[following] for each in (process, gpu, stream)], axis=0)
    are_in_order = in_one_stream & (stream[this] != NONE) & (call[this] != NONE) & (call[this] < call[following])
    is_alone = np.asarray(activities["in_graph"].fill_null(False).to_numpy())[this] == 0
    found[this] = are_in_order & is_alone & (end[this] > end[following] + _LONGEST_OVERLAP_NS)
    return found


def are_possible(activities: pa.Table) -> Array:
    """Say for each activity whether its times can be right. They must have been joined to their calls."""
    start, end = _column(activities, "start_ns", -EARLIEST_NS), _column(activities, "end_ns", EARLIEST_NS)
    call = _column(activities, "call_ns", NONE)
    # CUPTI stamps an activity 0 if it could not time it. Its call then lies after its start.
    is_possible = (end >= start) & ~((start == 0) & ((call > _CLOCKS_AGREE_NS) | (end == 0)))
    # Where the clocks of host and GPU disagree, all activities are early alike.
    has_call = is_possible & (call != NONE)
    early_ns = (call - start)[has_call]
    if early_ns.max(initial=0) > _FAR_TOO_EARLY_NS:
        is_possible[has_call] = early_ns <= max(0, np.median(early_ns)) + _FAR_TOO_EARLY_NS
    kept = np.flatnonzero(is_possible)
    others = activities if is_possible.all() else activities.take(kept)
    is_possible[kept] = ~_outlast_their_successors(others, start[kept], end[kept])
    return np.asarray(is_possible)
