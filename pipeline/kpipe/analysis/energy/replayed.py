"""Gives launches the power that their kernels drew when their operators ran alone."""

from collections import defaultdict

import numpy as np

from kpipe.analysis.activity_columns import DURATION_NS, KERNEL_ID
from kpipe.analysis.attribution.labels import LABELS
from kpipe.analysis.roofline.profiles import KERNEL_AND_SHAPE
from kpipe.core.arrays import NONE, Array, groups
from kpipe.core.kernel_names import demangle, loose
from kpipe.engine.context import Context
from kpipe.engine.declarations import Resource
from kpipe.facts.schema import SHAPE_COLUMNS

_SHAPE_SQL = f"(hash({', '.join(SHAPE_COLUMNS)}) >> 1)::BIGINT"
_ALIKE = 2  # a launch with another grid, as under a growing cache, is alike if its duration is within this factor
READS: list[Resource] = ["_replays", "_activities", LABELS, KERNEL_ID, DURATION_NS, KERNEL_AND_SHAPE]


def measured(context: Context, gpu: int, picked: Array | slice) -> tuple[Array, Array] | None:
    """Return each activity's power above idle and its share of its call's time, which are NaN unless it was replayed.

    Calls that differ can launch one kernel with one grid, so among those the duration decides. With no replay,
    return None.
    """
    alone = defaultdict(list)
    for name, *figures in context.tuples(
        f"SELECT name, {_SHAPE_SQL}, duration_ns, above_idle_w,"
        " duration_ns / sum(duration_ns) OVER (PARTITION BY above_idle_w, idle_w) FROM _replays"
        f" WHERE gpu = {gpu} AND skipped IS NULL ORDER BY duration_ns"
    ):
        alone[loose(name)].append(figures)
    if not alone:
        return None
    names = {each.kernel_id: loose(demangle(each.mangled_name or each.name)) for each in context.read(LABELS)}
    kernel, duration = context.column(KERNEL_ID, picked), context.column(DURATION_NS, picked)
    (shape,) = context.arrays(f"SELECT {_SHAPE_SQL} FROM _activities ORDER BY activity_id")
    shape, (watts, share) = shape[picked], np.full((2, len(kernel)), np.nan, np.float32)
    for own in groups(context.column(KERNEL_AND_SHAPE, picked)).values():
        if kernel[own[0]] == NONE or not (namesakes := alone.get(names[kernel[own[0]]])):
            continue
        same = [each for each in namesakes if each[0] == shape[own[0]]]
        _, alone_ns, alone_w, alone_share = zip(*(same or namesakes), strict=True)
        if not same:
            ratio = duration[own, None] / np.array(alone_ns).clip(1)
            own = own[((ratio < _ALIKE) & (ratio > 1 / _ALIKE)).any(axis=1)]
        watts[own] = np.interp(duration[own], alone_ns, alone_w)
        share[own] = np.interp(duration[own], alone_ns, alone_share)
    return watts, share
