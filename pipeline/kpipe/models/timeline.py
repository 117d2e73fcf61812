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


def occupancy(start: Array, end: Array) -> Occupancy:
    lead = np.zeros_like(start)
    lead[1:] = start[1:] - np.maximum.accumulate(end)[:-1]
    overlapped = lead < 0
    overlapped[:-1] |= start[1:] < end[:-1]
    share = (end - start).astype(np.float64)
    if overlapped.any():
        begins, ends = start[overlapped], end[overlapped]
        edges = np.concatenate([begins, ends])
        order = np.argsort(edges, kind="stable")
        running = np.cumsum(np.where(order < len(begins), 1, -1))[:-1]
        each_got = np.empty(len(edges))
        each_got[order] = np.append(0, np.cumsum(np.diff(edges[order]) / np.maximum(running, 1)))
        share[overlapped] = each_got[len(begins) :] - each_got[: len(begins)]
    return Occupancy(np.maximum(lead, 0), overlapped, share)


@model(needs="_activities", makes="_occupancy")
def occupy(space: Workspace) -> None:
    gpu, start, end = space.arrays("SELECT gpu, start_ns, end_ns FROM _activities")
    gap, idle = np.zeros((2, len(gpu)), np.int64)
    overlapped, share = np.zeros(len(gpu), bool), np.zeros(len(gpu))
    for mine in groups(gpu).values():
        mine = mine[np.argsort(start[mine], kind="stable")]
        found = occupancy(start[mine], end[mine])
        gap[mine], idle[mine] = found.gap_ns, np.cumsum(found.gap_ns)
        overlapped[mine], share[mine] = found.overlapped, found.share_ns
    # The card is never idle during an activity, so the idle time between any two is a difference of idle_before_ns.
    space.put("_occupancy", gap_ns=gap, idle_before_ns=idle, overlapped=overlapped, share_ns=share)
