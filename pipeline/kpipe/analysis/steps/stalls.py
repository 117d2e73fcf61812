"""Finds the steps in which the host did something rare and long, such as saving a checkpoint.

Where that recurs they are a class of their own, so that it is counted, and does not blur the usual step. A stall that
comes often, as a loader's does, is part of the usual step.
"""

import numpy as np

from kpipe.analysis.steps.repeats import RangeInstances
from kpipe.analysis.steps.steadiness import LONGEST_LOADER_CYCLE
from kpipe.core.arrays import Array, groups

_STALL = 3  # times the usual step
_RARE = 0.2  # of the steps have a range that counts as rare


def _rare_range(ranges: RangeInstances, calls_ns: Array, steps: Array, usual_ns: float) -> tuple[str, Array] | None:
    """Return the rare range that takes most time, of those that last half a step or more, with the steps it delays."""
    found, is_chosen = [], np.zeros(len(calls_ns) + 1, bool)
    is_chosen[steps] = True
    for path_id, instances in groups(ranges.path_id).items():
        if not 1 < len(instances) <= _RARE * len(steps):
            continue
        start_ns, end_ns = ranges.start_ns[instances], ranges.end_ns[instances]
        host_ns = end_ns - start_ns
        # A wait belongs to the step that follows it. A range around many steps is no stall.
        spanned = np.searchsorted(calls_ns, end_ns) - np.searchsorted(calls_ns, start_ns)
        following = np.unique(np.searchsorted(calls_ns, (start_ns + end_ns)[host_ns > usual_ns / 2] // 2))
        delayed = following[is_chosen[following]]
        if len(delayed) > 1 and spanned.max() <= 1:
            found.append((host_ns.sum(), ranges.paths[path_id].name, delayed))
    return max(found, key=lambda each: each[0])[1:] if found else None


def recurring(
    steps: Array, duration_ns: Array, busy_ns: Array, last_calls_ns: Array, ranges: RangeInstances
) -> tuple[str, Array] | None:
    """Return what stalls some of a class's steps, and which. The other arrays have an entry for every step."""
    usual_ns = float(np.median(duration_ns[steps]))
    if (named := _rare_range(ranges, last_calls_ns, steps, usual_ns)) and duration_ns[
        named[1]
    ].mean() > 1.25 * usual_ns:
        return named
    stalled = steps[(duration_ns[steps] - busy_ns[steps]) > _STALL * usual_ns]
    return ("stall", stalled) if len(stalled) > 1 and np.median(np.diff(stalled)) > LONGEST_LOADER_CYCLE else None
