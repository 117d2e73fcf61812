"""Tells the steady steps of one class from those that warm up or compile.

Stalls that recur are part of the steady state, and their steps stay.
"""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from kpipe.core.arrays import Array

_CUT_SHORT = 0.9


class StepKind(IntEnum):
    """What a step was. The public table `steps` explains each."""

    STEADY = 0
    WARM_UP = 1
    COMPILE = 2
    RECOMPILE = 3
    AUTOTUNE = 4
    OTHER_WORK = 5
    NAMED = 6
    RECURRING = 7
    EARLIER_REGIME = 8
    INCOMPLETE = 9


# All of these were chosen. They are multiples of the usual figure, or shares of the steps.
_SLOW = 1.5
_TUNING_LAUNCHES = 2
_TOLERANCE = 0.1
_RECURRING = 0.25
_LEAD = 1 / 3  # warm-up is looked for in this share of the steps
_LONE_STALL = 5
_FEW = 3  # steps
LONGEST_LOADER_CYCLE = 32  # steps. A loader with n workers makes every nth step wait


@dataclass
class Measures:
    """What each step of a loop took and did."""

    duration_ns: Array
    busy_ns: Array
    size: Array  # its activities
    content: Array  # the same for steps that launch the same kernels
    updates: Array  # launches of the optimizer
    loads: Array  # calls that load code
    allocations: Array

    def only(self, picked: Array) -> "Measures":
        """Return the measures of some of the steps."""
        return Measures(**{name: values[picked] for name, values in vars(self).items()})


def _later_half(values: Array) -> Array:
    return values[len(values) // 2 :]


def compiles_recur(steps: Measures) -> bool:
    """Say whether the program goes on loading new code to its end."""
    last_quarter = _later_half(_later_half(steps.loads > 0))
    return last_quarter.sum() > 1 and bool(last_quarter.mean() > _RECURRING)


def _mark_compiles(steps: Measures, kind: Array) -> None:
    has_loads = steps.loads > 0
    if has_loads.all() or compiles_recur(steps):
        return
    usual_ns, usual_size = np.median(steps.duration_ns[~has_loads]), np.median(steps.size[~has_loads])
    is_compile = has_loads & (steps.duration_ns > _SLOW * usual_ns)
    kind[is_compile] = np.where(np.cumsum(~has_loads)[is_compile] > 1, StepKind.RECOMPILE, StepKind.COMPILE)
    kind[is_compile & (kind == StepKind.COMPILE) & (steps.size > _TUNING_LAUNCHES * usual_size)] = StepKind.AUTOTUNE


def _mark_earlier_shapes(steps: Measures, kind: Array) -> None:
    """If a recompile changed the work, keep the steps after it, unless those are only a brief end."""
    for at in np.flatnonzero(kind == StepKind.RECOMPILE)[::-1][:LONGEST_LOADER_CYCLE].tolist():
        steady = np.flatnonzero(kind == StepKind.STEADY)
        before, after = steady[steady < at], steady[steady > at]
        if not len(before) or not len(after):
            continue
        if abs(np.median(steps.busy_ns[before]) / max(np.median(steps.busy_ns[after]), 1) - 1) <= _TOLERANCE:
            continue
        if len(after) > 2 and steps.duration_ns[after].sum() > _RECURRING * steps.duration_ns[before].sum():
            kind[before] = StepKind.WARM_UP
        else:
            kind[after] = StepKind.OTHER_WORK


def _warm_up_length(duration_ns: Array, allocations: Array) -> int:
    """Return how many steps at the start are unlike those that follow."""
    later, most = _later_half(duration_ns), max(1, int(_LEAD * len(duration_ns)))
    low, usual, high = np.percentile(later, [10, 50, 90])
    is_odd = (duration_ns < (1 - _TOLERANCE) * low) | (duration_ns > (1 + _TOLERANCE) * high)
    if not _later_half(allocations).any():
        is_odd |= allocations > 0
    length = int(np.argmin(np.append(is_odd[:most], False)))
    # A warm-up comes to an end. What is still odd after a third of the steps is a drift, or another regime.
    if length == most > _FEW and is_odd[most : most + _FEW].all():
        length = int(np.argmin(np.append(duration_ns[:most] > _SLOW * np.median(duration_ns[:most]), False)))

    stalls = np.flatnonzero(duration_ns > _SLOW * usual)
    stalls = stalls[stalls >= length]
    spacing = np.median(np.diff(stalls)) if len(stalls) > 2 else np.inf
    if spacing <= LONGEST_LOADER_CYCLE:  # a loader had the first batches ready, so those steps did not wait
        return min(max(length, int(stalls[0] - spacing) + 1), len(duration_ns) // 2)
    is_lone = (duration_ns > _LONE_STALL * usual) & (duration_ns > _LONE_STALL * duration_ns[most:].max())
    return max(length, int(np.flatnonzero(is_lone).max(initial=-1)) + 1)


def _mark_cut_short(steps: Measures, kind: Array) -> None:
    """Set the last step aside if it launches less than any other, as when the recording ends in the middle of it."""
    others = steps.size[:-1][kind[:-1] == StepKind.STEADY]
    if len(others) > 1 and kind[-1] == StepKind.STEADY and steps.size[-1] < _CUT_SHORT * others.min():
        kind[-1] = StepKind.OTHER_WORK


def classify(steps: Measures, is_slowed: Array, is_main: bool) -> Array:
    """Return the StepKind of each step. Those that kpipe's own recording slowed are set aside, if others are left."""
    if not is_slowed.any() or (is_main and is_slowed[1:].all()):
        return _classify(steps, is_main)
    kind = np.full(len(is_slowed), StepKind.NAMED, np.int8)
    kind[~is_slowed] = _classify(steps.only(~is_slowed), is_main)
    if not is_slowed[0] and kind[0] == StepKind.STEADY and is_slowed[1] and (kind[1:] == StepKind.STEADY).any():
        kind[0] = StepKind.WARM_UP  # the hook names the second step, so this is the program's very first
    return kind


def _classify(steps: Measures, is_main: bool) -> Array:
    """Return the StepKind of each step. At least one is steady."""
    kind = np.full(len(steps.size), StepKind.STEADY, np.int8)
    _mark_compiles(steps, kind)
    if is_main:
        _mark_earlier_shapes(steps, kind)
        _mark_cut_short(steps, kind)
        steady = np.flatnonzero(kind == StepKind.STEADY)
        if len(steady) > 2:
            kind[steady[: _warm_up_length(steps.duration_ns[steady], steps.allocations[steady])]] = StepKind.WARM_UP
    return kind
