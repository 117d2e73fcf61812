"""Checks a replay: a step's parts, each as it was measured alone, should add up to the step as it
was measured whole.
"""

from dataclasses import replace

import numpy as np

from kpipe.analysis.activity_columns import KERNEL_ID
from kpipe.analysis.energy import constants
from kpipe.analysis.energy.fit import Division, Method, Prior
from kpipe.analysis.energy.observation import Activities
from kpipe.analysis.steps.detection import STEADY
from kpipe.analysis.timeline.occupancy import SHARE_NS
from kpipe.core.arrays import NONE, Array
from kpipe.engine.context import Context

_ENOUGH_REPLAYED, _TOO_LITTLE_REPLAYED = 0.9, 0.5  # of the kernel time
_MOST_NAMED = 5


def _report_gaps(context: Context, gpu: int, share: float) -> None:
    rows = context.tuples(
        f"SELECT name || ' (' || skipped || ')' FROM _replays WHERE gpu = {gpu} AND skipped IS NOT NULL"
    )
    skipped = ", ".join(text for (text,) in rows[:_MOST_NAMED])
    context.report("replay_partial", gpu=gpu, share=share, skipped=skipped or None)


def check(
    context: Context, gpu: int, picked: Array | slice, activities: Activities, prior: Prior, division: Division
) -> float | None:
    """Return the parts over the whole for the steady steps, or None if too little of them was replayed."""
    is_steady = context.column(STEADY, picked)
    steady_ns = context.column(SHARE_NS, picked) * is_steady
    kernel_ns = steady_ns * (context.column(KERNEL_ID, picked) != NONE)
    share = kernel_ns[prior.is_replayed[activities.group]].sum() / max(kernel_ns.sum(), 1)
    if share < _ENOUGH_REPLAYED:
        _report_gaps(context, gpu, share)
    if share < _TOO_LITTLE_REPLAYED:
        return None

    idle_w = division.idle_w or context.value(f"SELECT avg(idle_w) FROM _replays WHERE gpu = {gpu}")
    idle_ns = np.diff(activities.idle_before_ns, prepend=0) @ is_steady
    is_known = ~np.isnan(prior.activity_above_w)  # the others count with what the fit gave them
    parts_j = (steady_ns[is_known] @ (idle_w + prior.activity_above_w[is_known]) + idle_ns * idle_w) / 1e9
    parts_j += division.energy_j[is_steady & ~is_known].sum()
    whole_j = (division.energy_j + np.diff(division.idle_before_j, prepend=0)) @ is_steady
    closure = float(parts_j / whole_j)
    if abs(closure - 1) > constants.POOR_CLOSURE:
        is_capped = closure > 1 and 1e9 * whole_j / (steady_ns.sum() + idle_ns) > constants.AT_THE_CAP * prior.limit_w
        context.report("closure_at_cap" if is_capped else "poor_closure", gpu=gpu, closure=closure)
    return closure


def widened(division: Division, closure: float) -> Division:
    """Add to each replayed kernel's interval as much as the parts miss the whole by, since any of them may be the
    cause.
    """
    miss = abs(closure - 1) * (division.method == Method.REPLAYED)
    low, high = 1 - np.hypot(1 - division.low_factor, miss), 1 + np.hypot(division.high_factor - 1, miss)
    return replace(division, low_factor=low.clip(0), high_factor=high)
