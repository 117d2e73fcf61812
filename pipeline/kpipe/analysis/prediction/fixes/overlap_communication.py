"""Proposes to run collectives beside the computation, where the step now waits for them."""

from kpipe.analysis.prediction import changes
from kpipe.analysis.prediction.fixes import Proposal, kernel_rows, place_of, time_ns
from kpipe.analysis.prediction.step import Case, Step, Timeline
from kpipe.core.database import Row

_HIDDEN = (0.35, 0.7, 0.9)  # of the collectives' time. The last of them has nothing left to hide behind.
_BEHIND = (0.3, 0.6, 0.9)  # of the computation's time can hide them. That is about a backward pass.


def _is_collective(row: Row) -> bool:
    return bool(row["category"] == "communication")


def _change(timeline: Timeline, case: Case) -> None:
    kernels = kernel_rows(timeline)
    if collective_ns := time_ns(filter(_is_collective, kernels)):
        hidden = min(_HIDDEN[case], _BEHIND[case] * (time_ns(kernels) - collective_ns) / collective_ns)
        changes.scale_kernels(timeline, lambda row: 1 / (1 - hidden * _is_collective(row)), is_same_work=True)


def propose(step: Step) -> Proposal | None:
    """Propose it if most of the collectives' time is on the critical path."""
    timed = [
        step.slowest.rows[position] for position, event in step.slowest.simulation.timed() if event.kind == "kernel"
    ]
    collectives = list(filter(_is_collective, timed))
    exposed = [row for row in collectives if row["critical"]]
    if time_ns(exposed) <= time_ns(collectives) / 2:
        return None
    return Proposal(
        "Overlap the communication with computation",
        "Start each collective as soon as its input is ready, and wait only where its result is needed: "
        "async_op=True, DistributedDataParallel's buckets, or FSDP's prefetching. "
        "That needs work which does not depend on it.",
        _change,
        **place_of(exposed),
        method="assumed_rate",
    )
