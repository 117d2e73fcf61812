"""Finds, for each rank, how much of its communication compute hides and how long it waited for its peers.

All ranks of a collective leave it together, so the one whose kernel is shortest came last, and the others waited
for the difference. That takes no common clock; clocks only confirm that the launches belong together. A member is one
process on one GPU. Launches are matched before any cut, which may keep one rank's and leave out another's.
"""

from dataclasses import dataclass

import numpy as np

from kpipe.analysis.activity_columns import END_NS, KERNEL_ID, MEMBER, START_NS
from kpipe.analysis.attribution.labels import LABELS
from kpipe.analysis.attribution.nvtx import SELECTED
from kpipe.analysis.merge.inputs import INPUTS
from kpipe.analysis.merge.placement import PLACEMENTS, placed_inputs, select
from kpipe.analysis.timeline.intervals import IntervalUnion
from kpipe.core.arrays import NONE, Array, groups
from kpipe.engine.context import Context
from kpipe.engine.declarations import Table, node

_SLACK_NS = 50_000  # how far apart the ranks of one collective may end, beyond its duration and the clocks' error


@dataclass
class MatchedLaunch:
    """A launch of a communication kernel, numbered among the activities of the whole job."""

    activity_id: int
    collective_id: int | None  # the activity_id of the first member's launch of the same collective
    came_last: bool
    wait_ns: int


@dataclass
class CollectiveLaunch(MatchedLaunch):
    """One that the run keeps, with the activity_id that it has in its part of the job."""

    hidden_ns: int  # the part of its duration in which its member also computed
    hidden_wait_ns: int  # likewise for its wait


@dataclass
class MemberOverlap:
    """The union of one member's communication, and the part of that in which it also computed."""

    member: int
    communication_ns: int
    hidden_ns: int


MATCHED_LAUNCHES = Table("_matched_launches", MatchedLaunch)
COLLECTIVE_LAUNCHES = Table("_collective_launches", CollectiveLaunch)
MEMBER_OVERLAP = Table("_member_overlap", MemberOverlap)


@dataclass
class _Launches:
    ids: Array
    member: Array
    kernel: Array
    start: Array
    end: Array

    @classmethod
    def read(cls, context: Context, ids: Array) -> "_Launches":
        columns = MEMBER, KERNEL_ID, START_NS, END_NS
        return cls(ids, *(context.column(column, ids) if len(ids) else ids for column in columns))


def _leaders(launches: _Launches, slack_ns: float) -> Array:
    """Return for each launch the first member's launch of the same collective, or NONE if it has no peer."""
    end, duration = launches.end, launches.end - launches.start
    leader = np.full(len(end), NONE)
    for of_kernel in groups(launches.kernel).values():
        by_member = [of_kernel[positions] for positions in groups(launches.member[of_kernel]).values()]
        by_member = [own[np.argsort(end[own], kind="stable")] for own in by_member]
        first = by_member[0]
        for own in by_member:
            partners = first
            if len(own) != len(first):  # a trace was cut or began later, so take the launch that ends nearest
                partners = first[np.searchsorted((end[first][1:] + end[first][:-1]) / 2, end[own])]
            apart = np.abs(end[own] - end[partners])
            close = np.flatnonzero(apart <= np.minimum(duration[own], duration[partners]) + slack_ns)
            close = close[np.argsort(apart[close], kind="stable")]
            closest = close[np.unique(partners[close], return_index=True)[1]]
            leader[own[closest]] = partners[closest]
    peers = np.bincount(leader[leader != NONE], minlength=len(leader))[leader]
    return np.where(peers < 2, NONE, leader)


def _launches_of_the_job(context: Context) -> _Launches:
    (collectives,) = context.arrays("SELECT kernel_id FROM _labels WHERE is_collective")
    found = [[np.empty(0, np.int64)] * 5]
    for placement, facts in placed_inputs(context) if len(collectives) else ():
        if facts.count("activities"):
            found.append(
                context.arrays(
                    "SELECT activity_id, on_gpu(process, gpu), kernel_id, start_ns, end_ns"
                    f" FROM ({select(placement, facts, 'activities', placement.first_activity)})"
                    f" WHERE kernel_id IN {tuple(collectives.tolist())} ORDER BY activity_id"
                )
            )
    return _Launches(*map(np.concatenate, zip(*found, strict=True)))


@node("matching collectives", reads=[PLACEMENTS, LABELS, INPUTS, "on_gpu()"], makes=[MATCHED_LAUNCHES])
def match_collectives(context: Context) -> None:
    """Match the ranks' launches of each collective, and find how long each waited for the last."""
    launches = _launches_of_the_job(context)
    clock_error_ns = context.value("SELECT max(clock_error_ns) FROM _inputs") or 0
    leader = _leaders(launches, _SLACK_NS + 2 * clock_error_ns)
    is_matched, duration = leader != NONE, launches.end - launches.start
    by_duration = np.lexsort((duration, leader))
    shortest = by_duration[np.searchsorted(leader[by_duration], leader)]
    context.write_arrays(
        MATCHED_LAUNCHES,
        activity_id=launches.ids,
        collective_id=np.where(is_matched, launches.ids[leader], NONE),
        came_last=shortest == np.arange(len(shortest)),
        wait_ns=np.where(is_matched, duration - duration[shortest], 0),
    )


def _communication_and_compute(context: Context) -> tuple[_Launches, _Launches]:
    """Split the launches that the run keeps. With no communication, neither kind is read."""
    (collectives,) = context.arrays("SELECT kernel_id FROM _labels WHERE is_collective")
    communicating = computing = np.empty(0, np.int64)
    if len(collectives):
        kernel = context.column(KERNEL_ID)
        is_kept, is_collective = context.column(SELECTED) & (kernel != NONE), np.isin(kernel, collectives)
        communicating, computing = np.flatnonzero(is_kept & is_collective), np.flatnonzero(is_kept & ~is_collective)
    return _Launches.read(context, communicating), _Launches.read(context, computing)


@node(
    "communication",
    reads=[MEMBER, KERNEL_ID, START_NS, END_NS, SELECTED, LABELS, MATCHED_LAUNCHES, "first_activity_id()"],
    makes=[COLLECTIVE_LAUNCHES, MEMBER_OVERLAP],
)
def find_waits(context: Context) -> None:
    """Measure each launch of a collective against its own rank's compute."""
    launches, compute = _communication_and_compute(context)
    ids, *matches = context.arrays(
        f"SELECT activity_id - first_activity_id(), coalesce(collective_id, {NONE}), came_last, wait_ns"
        " FROM _matched_launches WHERE activity_id >= first_activity_id()"
        f" AND activity_id < first_activity_id() + {context.activity_count} ORDER BY activity_id"
    )
    collective_id, came_last, wait = (values[np.searchsorted(ids, launches.ids)] for values in matches)

    hidden, hidden_wait, overlaps = np.zeros_like(wait), np.zeros_like(wait), []
    compute_of = groups(compute.member)
    for member, own in groups(launches.member).items():
        its_compute = compute_of.get(member, own[:0])
        busy = IntervalUnion(compute.start[its_compute], compute.end[its_compute])
        start, end = launches.start[own], launches.end[own]
        hidden[own] = busy.covered(start, end)
        hidden_wait[own] = busy.covered(start, start + wait[own])
        communication = IntervalUnion(start, end)
        hidden_ns = int(busy.covered(communication.start, communication.end).sum())
        overlaps.append(MemberOverlap(member, communication.length, hidden_ns))
    context.write(MEMBER_OVERLAP, overlaps)
    context.write_arrays(
        COLLECTIVE_LAUNCHES,
        activity_id=launches.ids,
        collective_id=collective_id,
        came_last=came_last,
        wait_ns=wait,
        hidden_ns=hidden,
        hidden_wait_ns=hidden_wait,
    )
