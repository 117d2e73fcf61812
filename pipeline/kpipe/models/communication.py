"""For each rank: which of its communication compute hides, and how long it waited for its peers.

All ranks of a collective leave it together, so the one whose kernel is shortest came last, and the others waited
for the difference. That takes no clock; clocks only confirm that the launches belong together.
"""

from dataclasses import dataclass

import numpy as np

from kpipe.models.workspace import KERNEL_ID, NONE, Array, Workspace, groups, model

_SLACK_NS = 50_000


@dataclass
class _Union:
    """Intervals merged where they overlap."""

    start: Array
    end: Array

    @classmethod
    def of(cls, start: Array, end: Array) -> "_Union":
        order = np.argsort(start, kind="stable")
        start, reach = start[order], np.maximum.accumulate(end[order])
        begins = np.flatnonzero(start > np.append(-(2**62), reach)[:-1])
        return cls(start[begins], reach[np.append(begins, len(start))[1:] - 1])

    @property
    def total(self) -> int:
        return int((self.end - self.start).sum())

    def within(self, start: Array, end: Array) -> Array:
        """How much of each of these intervals it covers."""
        before = np.append(0, np.cumsum(self.end - self.start))
        ends = np.append(-(2**62), self.end)

        def up_to(time: Array) -> Array:
            begun = np.searchsorted(self.start, time, side="right")
            return np.asarray(before[begun] - (ends[begun] - time).clip(0))

        return np.asarray(up_to(end) - up_to(start))


def _group(member: Array, kernel: Array, start: Array, end: Array, slack_ns: float) -> Array:
    """For each launch, the launch of its kernel's first member that is the same collective; NONE if there is none."""
    leader = np.full(len(member), NONE)
    for of_kernel in groups(kernel).values():
        members = [
            of_kernel[each[np.argsort(end[of_kernel[each]], kind="stable")]]
            for each in groups(member[of_kernel]).values()
        ]
        first = members[0]
        for mine in members:
            theirs = first
            if len(mine) != len(first):  # a trace that was cut, or began later
                theirs = first[np.searchsorted((end[first][1:] + end[first][:-1]) / 2, end[mine])]
            apart = np.abs(end[mine] - end[theirs])
            shortest = np.minimum(end[mine] - start[mine], end[theirs] - start[theirs])
            together = np.flatnonzero(apart <= shortest + slack_ns)
            together = together[np.argsort(apart[together], kind="stable")]
            nearest = together[np.unique(theirs[together], return_index=True)[1]]
            leader[mine[nearest]] = theirs[nearest]
    alone = np.bincount(leader[leader != NONE], minlength=len(leader))[leader] < 2
    return np.where(alone, NONE, leader)


@model(needs="_activities _attribution _labels _sources", makes="_collectives _overlap")
def find_waits(space: Workspace) -> None:
    (talking,) = space.arrays("SELECT kernel_id FROM _labels WHERE category = 'communication'")
    ids, others = np.empty((2, 0), np.int64)
    if len(talking):
        talks, kept = np.isin(space.each[KERNEL_ID], talking), space.each["selected"] & (space.each[KERNEL_ID] != NONE)
        ids, others = np.flatnonzero(kept & talks), np.flatnonzero(kept & ~talks)

    def of(launches: Array, *columns: str) -> list[Array]:
        return [space.each[column][launches] if len(launches) else launches for column in columns]

    member, kernel, start, end = of(ids, "on_card(process, gpu)", KERNEL_ID, "start_ns", "end_ns")
    slack_ns = _SLACK_NS + 2 * (space.rows("SELECT max(error_ns) FROM _sources")[0][0] or 0)
    leader = _group(member, kernel, start, end, slack_ns)
    matched, duration = leader != NONE, end - start
    by_duration = np.lexsort((duration, leader))
    last = by_duration[np.searchsorted(leader[by_duration], leader)]
    wait = np.where(matched, duration - duration[last], 0)

    hidden, hidden_wait, totals = np.zeros_like(wait), np.zeros_like(wait), []
    if len(ids):
        owner, begins, ends = of(others, "on_card(process, gpu)", "start_ns", "end_ns")
        computing = groups(owner)
        for number, mine in groups(member).items():
            theirs = computing.get(number, mine[:0])
            compute, talk = _Union.of(begins[theirs], ends[theirs]), _Union.of(start[mine], end[mine])
            hidden[mine] = compute.within(start[mine], end[mine])
            hidden_wait[mine] = compute.within(start[mine], start[mine] + wait[mine])
            covered = int(compute.within(talk.start, talk.end).sum())
            totals.append({"member": number, "communication_ns": talk.total, "hidden_ns": covered})
    space.put(
        "_collectives",
        activity_id=ids,
        collective_id=np.where(matched, ids[leader], NONE),
        came_last=last == np.arange(len(ids)),
        wait_ns=wait,
        hidden_ns=hidden,
        hidden_wait_ns=hidden_wait,
    )
    space.put_records("_overlap", totals, member=int, communication_ns=int, hidden_ns=int)
