"""Finds the work that a program declares with kpipe.annotate.

Work is declared for a range. A pass is one time through it: the launches that were made inside one instance, or that
one launch of a CUDA graph ran for it.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from kpipe.analysis.activity_columns import DURATION_NS, KERNEL_ID
from kpipe.analysis.attribution.labels import LABELS
from kpipe.analysis.attribution.nvtx import GRAPH_RANGE_ID, RANGE_ID, RANGE_TREE
from kpipe.analysis.roofline.ncu_metrics import Work
from kpipe.core import dtypes
from kpipe.core.arrays import NONE, Array, groups
from kpipe.core.nesting import nearest
from kpipe.engine.context import Context
from kpipe.engine.declarations import Column, Resource

_ALIKE_RATIO, _ALIKE_SLACK_NS = 1.25, 3000  # launches of one kernel whose durations are this close do equal parts

_GRAPH_LAUNCH_NS = Column(
    "graph_launch_ns",
    np.int64,
    "Its call's time, which the nodes of one graph launch share.",
    sql="coalesce(call_ns, 0)",
)
READS: list[Resource] = [
    KERNEL_ID, DURATION_NS, _GRAPH_LAUNCH_NS, RANGE_ID, GRAPH_RANGE_ID, RANGE_TREE, LABELS, "_declared",
]  # fmt: skip


@dataclass
class Claim:
    """Each of these launches does this work. If `together` names their range, they do it between them."""

    activities: Array
    work: Work
    together: str | None = None


@dataclass
class _Pass:
    """One time through a range. Passes of a single launch that declare the same for the same kernel come as one."""

    range_id: int
    launches: Array
    duplicates: Array | None = None  # the launches of all those passes, this one's included

    def stands_for(self, launches: Array) -> Array:
        """Return the launches to which a claim on these of its own applies."""
        return launches if self.duplicates is None else self.duplicates


class _Launches:
    """The kernel launches inside any range. A graph's nodes are inside the ranges of its capture too."""

    def __init__(self, context: Context) -> None:
        kernel, inside, captured = (context.column(each) for each in (KERNEL_ID, RANGE_ID, GRAPH_RANGE_ID))
        self.id = np.flatnonzero((kernel != NONE) & ((inside != NONE) | (captured != NONE)))
        self.kernel, self._range, self._graph_range = kernel[self.id], inside[self.id], captured[self.id]
        self.duration, self._graph_launch_ns = (
            context.column(DURATION_NS, self.id),
            context.column(_GRAPH_LAUNCH_NS, self.id),
        )
        self.precision = {kernel.kernel_id: kernel.precision for kernel in context.read(LABELS)}

    def passes(self, declarer: Array, declaration: Array) -> Iterator[_Pass]:
        """Yield the passes through the ranges that declare work.

        Both arrays have an entry for each range: the range that declares work for the launches in it, and a number that
        ranges share if they declare the same.
        """
        is_captured = declarer[self._graph_range] != NONE
        owner = np.where(is_captured, declarer[self._graph_range], declarer[self._range])
        graph_launch = np.where(is_captured, self._graph_launch_ns, 0)
        owned = np.flatnonzero(owner != NONE)
        owned = owned[np.lexsort((graph_launch[owned], owner[owned]))]
        firsts = np.flatnonzero(np.diff(owner[owned], prepend=NONE) | np.diff(graph_launch[owned], prepend=0))
        sizes = np.diff(firsts, append=len(owned))
        single = owned[firsts[sizes == 1]]
        for same_declaration in groups(declaration[owner[single]]).values():
            for same_kernel in groups(self.kernel[single[same_declaration]]).values():
                duplicates = single[same_declaration[same_kernel]]
                yield _Pass(int(owner[duplicates[0]]), duplicates[:1], duplicates)
        for first, size in zip(firsts[sizes > 1].tolist(), sizes[sizes > 1].tolist(), strict=True):
            yield _Pass(int(owner[owned[first]]), owned[first : first + size])


def claims(context: Context) -> Iterator[Claim]:
    """Yield a claim for each pass through a range that declares work."""
    rows = context.tuples(
        "SELECT range_id, name, flops, bytes, dtype FROM _declared WHERE coalesce(flops, bytes) IS NOT NULL"
    )
    if not rows:
        return
    launches = _Launches(context)
    (parent,) = context.arrays(f"SELECT coalesce(parent_id, {NONE}) FROM _range_tree")
    names = {range_id: name for range_id, name, *_ in rows}
    declared = {range_id: tuple(amounts) for range_id, _, *amounts in rows}
    numbers = {amounts: number for number, amounts in enumerate(dict.fromkeys(declared.values()))}
    declaration = np.full(len(parent), NONE)
    declaration[list(declared)] = [numbers[amounts] for amounts in declared.values()]
    declarer = nearest(parent, declaration != NONE)
    # Inner ranges have claimed a part of these ranges' work, and nobody knows how much.
    declarer[np.isin(declarer, declarer[parent[declaration != NONE]])] = NONE
    for one_pass in launches.passes(declarer, declaration):
        flops, moved, dtype = declared[one_pass.range_id]
        times = launches.duration[one_pass.launches]
        is_one_kernel = len(set(launches.kernel[one_pass.launches].tolist())) == 1
        are_alike = is_one_kernel and times.max() <= _ALIKE_RATIO * times.min() + _ALIKE_SLACK_NS
        if are_alike:
            flops, moved = (None if amount is None else amount / len(times) for amount in (flops, moved))
        longest = launches.kernel[one_pass.launches[np.argmax(times)]]
        pipe = dtypes.MATRIX_PIPE.get(dtype or launches.precision[longest] or context.options.dtype or "")
        work = Work("annotation", {pipe: flops} if pipe and flops else {}, flops, moved)
        ids = launches.id[one_pass.stands_for(one_pass.launches)]
        yield Claim(ids, work, None if are_alike else names[one_pass.range_id])
