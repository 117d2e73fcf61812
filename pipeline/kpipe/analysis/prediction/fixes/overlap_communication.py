"""Proposes to run collectives beside the computation, where the step now waits for them."""

from kpipe.analysis.prediction import changes
from kpipe.analysis.prediction.fixes import Proposal, place_of
from kpipe.analysis.prediction.step import Step
from kpipe.analysis.prediction.timeline import Case, Timeline

_HIDDEN = (0.35, 0.7, 0.9)  # of the collectives' time. The last of them has nothing left to hide behind.
_BEHIND = (0.3, 0.6, 0.9)  # of the computation's time can hide them. That is about a backward pass.


def _change(timeline: Timeline, case: Case) -> None:
    traced = timeline.traced
    collectives = traced.of_class("category", "communication")
    if collective_ns := traced.time_ns(collectives):
        hidden = min(_HIDDEN[case], _BEHIND[case] * traced.time_ns(traced.is_kernel & ~collectives) / collective_ns)
        changes.scale_kernels(timeline, 1 / (1 - hidden * collectives), is_same_work=True)


def propose(step: Step) -> Proposal | None:
    """Propose it if most of the collectives' time is on the critical path."""
    traced = step.slowest.traced
    collectives = traced.of_class("category", "communication") & step.slowest.simulation.is_timed
    exposed = collectives & traced.where("critical", True)
    if traced.time_ns(exposed) <= traced.time_ns(collectives) / 2:
        return None
    return Proposal(
        "Overlap the communication with computation",
        "Start each collective as soon as its input is ready, and wait only where its result is needed: "
        "async_op=True, DistributedDataParallel's buckets, or FSDP's prefetching. "
        "That needs work which does not depend on it.",
        _change,
        **place_of(traced, exposed),
        method="assumed_rate",
    )
