"""Proposes torch.compile for a step that streams over memory with one eager kernel after another.

A chain is the memory-bound kernels between two products. Fused, it reads and writes its tensors about once, so it takes
about as long as its longest kernel does now.
"""

from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby

from kpipe.analysis.prediction import changes
from kpipe.analysis.prediction.fixes import (
    Proposal,
    channels_last,
    is_pytorchs,
    kernel_rows,
    named,
    place_of,
    time_ns,
    weightiest,
)
from kpipe.analysis.prediction.step import Case, Step, Timeline
from kpipe.core import units
from kpipe.core.database import Row

_STREAMING = ("elementwise", "copy", "normalisation", "reduction")
_is_eager = named(r"at::native|cudnn::\w*(bn_|batchnorm)|GammaBeta|softmax_warp_|nchwToNhwc|nhwcToNchw")
_is_batch_norm_backward = named(r"batch_norm_backward|bn_bw_|batchnorm_bwtr")
_WORTH_NAMING = 0.2  # of the gain
_ENOUGH = 0.05  # of the kernel time must be there to fuse away

_OVER_LONGEST = (1.5, 1.1, 0.85)  # a fused chain's time, at worst, likely and at best
_LAUNCHES_LEFT = (10, 5, 2)  # of a chain
_ATTENTION = (0.5, 0.85, 1)  # how much faster it gets: a compiled model may build a mask that it did without
_DISPATCH = (1.2, 0.9, 0.55)  # the host's work for each launch that is left
_DISPATCH_WITH_BATCH_NORM = (1.6, 1.25, 0.8)  # Inductor makes more kernels of a batch norm in training than there were


def _can_fuse(row: Row) -> bool:
    return row["category"] in _STREAMING and _is_eager(row)


def _chains(timeline: Timeline) -> Iterator[list[int]]:
    """Yield the positions of each chain's kernels."""
    in_stream = defaultdict(list)
    for position, row in enumerate(timeline.rows):
        if row["kind"] == "kernel":
            in_stream[row["step_id"], row["stream"]].append(position)
    for positions in in_stream.values():
        yield from (
            list(chain) for is_chain, chain in groupby(positions, lambda at: _can_fuse(timeline.rows[at])) if is_chain
        )


def _fuse_chains(timeline: Timeline, case: Case) -> None:
    if channels_last.applies(timeline):  # the compiler chooses that layout by itself
        channels_last.change(timeline, case)
    events = timeline.events
    for chain in _chains(timeline):
        chain.sort(key=lambda position: -events[position].own_ns)
        left, gone = chain[: _LAUNCHES_LEFT[case]], chain[_LAUNCHES_LEFT[case] :]
        fused_ns = min(_OVER_LONGEST[case] * events[chain[0]].own_ns, sum(events[each].own_ns for each in chain))
        share = fused_ns / max(1, sum(events[each].own_ns for each in left))
        for position in left:
            events[position].own_ns *= share
        for position in gone:
            changes.drop_kernel(timeline, position)


def _change(timeline: Timeline, case: Case) -> None:
    _fuse_chains(timeline, case)
    changes.scale_kernels(timeline, lambda row: _ATTENTION[case] if row["category"] == "attention" else 1)
    has_batch_norm = any(map(_is_batch_norm_backward, kernel_rows(timeline)))
    changes.scale_dispatch(timeline, (_DISPATCH_WITH_BATCH_NORM if has_batch_norm else _DISPATCH)[case])


def propose(step: Step) -> Proposal | None:
    """Propose it if it would take enough off the kernels' time. Name the module that has most of that."""
    before, after = step.slowest, step.slowest.copy()
    _fuse_chains(after, Case.LIKELY)
    gains = [
        {**row, "own_ns": row["own_ns"] - event.own_ns}
        for row, event in zip(before.rows, after.events, strict=True)
        if event.kind == "kernel" and _can_fuse(row)
    ]
    gain_ns = time_ns(gains)
    if gain_ns <= _ENOUGH * time_ns(kernel_rows(before)) or not any(map(is_pytorchs, gains)):
        return None
    remedy = "Call torch.compile on the model, or on each of its repeated blocks."
    class_name = weightiest(gains, "class_name")
    inside = [row for row in gains if class_name and row["class_name"] == class_name]
    if time_ns(inside) > _WORTH_NAMING * gain_ns:
        remedy += f" Of the gain, {units.percent(min(1, time_ns(inside) / gain_ns))} is in {class_name}."
        gains = inside
    return Proposal(
        "Fuse the memory-bound kernels with torch.compile",
        remedy,
        _change,
        **place_of(gains),
        method="assumed_rate",
    )
