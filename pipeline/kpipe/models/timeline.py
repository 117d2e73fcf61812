"""Each card's busy and idle time, and how overlapping activities share it."""

from dataclasses import dataclass

import numpy as np

from kpipe.models.workspace import Array, Workspace, groups, model


@dataclass
class Occupancy:
    """For activities in order of start."""

    gap_ns: Array  # the card's idle time just before each
    overlapped: Array
    share_ns: Array  # its duration, with each moment divided evenly among the activities running then


class SharedClock:
    """A clock that runs n times slower while n activities overlap: what passes on it is each one's share."""

    def __init__(self, start: Array, end: Array) -> None:
        """For activities in order of start."""
        self.overlapped = np.append(False, start[1:] < np.maximum.accumulate(end)[:-1])
        self.overlapped[:-1] |= start[1:] < end[:-1]
        edges = np.concatenate([start[self.overlapped], end[self.overlapped]])
        order = np.argsort(edges, kind="stable")
        running = np.cumsum(np.where(order < len(edges) // 2, 1, -1))[:-1]
        self._edges = edges[order].astype(np.float64)
        self._behind = np.append(0, np.cumsum(np.diff(self._edges) * (1 - 1 / np.maximum(running, 1))))

    def at(self, times: Array) -> Array:
        return np.asarray(times - np.interp(times, self._edges, self._behind)) if len(self._edges) else times


def occupancy(start: Array, end: Array) -> Occupancy:
    gap = np.append(0, start[1:] - np.maximum.accumulate(end)[:-1]).clip(0)
    clock, share = SharedClock(start, end), (end - start).astype(np.float64)
    share[clock.overlapped] = (clock.at(end[clock.overlapped]) - clock.at(start[clock.overlapped])).clip(0)
    return Occupancy(gap, clock.overlapped, share)


def by_card(space: Workspace) -> dict[int, Array | slice]:
    """What picks each card's activities in order of start: a slice, which copies nothing, where that will do."""
    start, picks = space.each["start_ns"], dict[int, Array | slice]()
    for gpu, mine in groups(space.each["gpu"]).items():
        together = slice(mine[0], mine[-1] + 1)
        if len(mine) == len(starts := start[together]) and (starts[1:] >= starts[:-1]).all():
            picks[gpu] = together
        else:
            picks[gpu] = mine[np.argsort(start[mine], kind="stable")].astype(np.int32)
    return picks


@model(needs="_activities", makes="_occupancy")
def occupy(space: Workspace) -> None:
    start, end, count = space.each["start_ns"], space.each["end_ns"], space.each.count
    gap, idle = np.zeros((2, count), np.int64)
    overlapped, share = np.zeros(count, bool), np.zeros(count)
    for mine in by_card(space).values():
        found = occupancy(start[mine], end[mine])
        gap[mine], idle[mine] = found.gap_ns, np.cumsum(found.gap_ns)
        overlapped[mine], share[mine] = found.overlapped, found.share_ns
    # The card is never idle during an activity, so the idle time between any two is a difference of idle_before_ns.
    space.each.store(gap_ns=gap, idle_before_ns=idle, overlapped=overlapped, share_ns=share)
