"""Decides which activities and ranges the tables keep under --range, --start, --end and --gpus."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from kpipe.analysis.attribution.paths import Forest, RangeKind
from kpipe.core.arrays import NONE, Array, groups
from kpipe.core.nesting import nearest


@dataclass
class SpanMembers:
    """Pairs of a start/end range and an activity whose call was made while it was open."""

    range_id: Array
    activity_id: Array


class Cut:
    """What is kept so far. At first that is everything.

    `selected` has an entry for each activity. `kept` has one for each range, and an extra last one, False, for NONE.
    """

    def __init__(self, forest: Forest, range_id: Array, members: SpanMembers) -> None:
        """`range_id` holds each activity's innermost range."""
        self._forest = forest
        self._range_id = range_id
        self._members = members
        self.selected = np.ones(len(range_id), bool)
        self.kept = np.append(np.ones(len(forest.kind), bool), False)

    def _inside(self, is_named: Array) -> Array:
        """Return which ranges are among the named ones, or lie inside one."""
        forest = self._forest
        inside = nearest(forest.parent, is_named) != NONE
        spans = np.flatnonzero(is_named & (forest.kind == RangeKind.START_END))
        for process, positions in groups(forest.process[spans]).items():
            ranges = np.flatnonzero(forest.process == process)
            holder = forest.open_at(spans[positions], forest.start[ranges])
            inside[ranges] |= (holder != NONE) & (forest.end[ranges] <= forest.end[holder])
        return np.asarray(inside)

    def keep_paths(self, chosen: Sequence[int], path_of: Array) -> None:
        """Keep what lies in ranges with these paths.

        An activity of a chosen start/end range may have an innermost range that reaches outside it, and so is not
        kept. Its entry in `range_id` is changed to the start/end range.
        """
        self.kept = self._inside(np.isin(path_of[:-1], chosen) & (self._forest.kind != RangeKind.OPERATOR))
        self.selected = self.kept[self._range_id]
        is_chosen = np.isin(path_of[self._members.range_id], chosen)
        spans, activities = self._members.range_id[is_chosen], self._members.activity_id[is_chosen]
        self.selected[activities] = True
        is_orphan = ~self.kept[self._range_id[activities]]
        self._range_id[activities[is_orphan]] = spans[is_orphan]

    def keep_between(self, first_ns: int, last_ns: int, start: Array) -> None:
        """Keep the activities that start between two times, and the ranges that reach into that time or hold one."""
        self.selected &= (start >= first_ns) & (start < last_ns)
        is_needed = np.append((self._forest.end > first_ns) & (self._forest.start < last_ns), False)
        # The host runs ahead of the GPU, so a range can end before the work that it launched begins.
        spans = self._members.range_id[self.selected[self._members.activity_id]]
        holders = np.setdiff1d(np.concatenate([self._range_id[self.selected], spans]), NONE)
        while len(holders):
            is_needed[holders] = True
            holders = np.setdiff1d(self._forest.parent[holders], NONE)
        self.kept &= is_needed
