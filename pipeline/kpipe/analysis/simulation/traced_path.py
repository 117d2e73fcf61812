"""Finds the critical path of a stretch as it was traced, by walking back from its last activity.

The table `step_events` has the path of only a few steps. This needs no simulation, and so serves for any other.
"""

from bisect import bisect_right
from collections.abc import Collection, Sequence

Span = tuple[int, int]
_OVERLAP_NS = 2000  # a kernel may start this long before the one that it follows has ended


def walk(
    activities: Sequence[Span], launched_late: Collection[int], wait_ends: Sequence[int], start_ns: int
) -> tuple[list[Span], list[Span]]:
    """Return the activities on the path, and the stretches in which it runs through the host.

    `launched_late` has the starts of the activities for whose launch the GPU waited. `wait_ends` has, in order, the
    times at which the host stopped waiting for the GPU.
    """
    by_end = sorted(activities, key=lambda span: span[1])
    ends = [end for _, end in by_end]
    on_gpu, on_host, position = [], [], len(by_end) - 1
    while position >= 0 and ends[position] > start_ns:
        on_gpu.append(by_end[position])
        reached = by_end[position][0]
        if reached in launched_late:
            waits = bisect_right(wait_ends, reached)
            resumed = max(start_ns, wait_ends[waits - 1] if waits else start_ns)
            on_host.append((resumed, reached))
            reached = resumed - _OVERLAP_NS
        position = min(position, bisect_right(ends, reached + _OVERLAP_NS)) - 1
    return on_gpu[::-1], on_host[::-1]
