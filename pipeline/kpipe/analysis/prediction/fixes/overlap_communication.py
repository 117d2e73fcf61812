"""Proposes to run collectives beside the computation, where the step now waits for them."""

import numpy as np

from kpipe.analysis.prediction import changes, needs
from kpipe.analysis.prediction.fixes import Proposal, place_of
from kpipe.analysis.prediction.step import Step
from kpipe.analysis.prediction.timeline import Case, Timeline

TABLES = ["ranks"]
_HOW = {
    "pytorch": "Start each collective with async_op=True once its input is ready, and call .wait() only where its "
    "result is needed.",
    "jax": "Add --xla_gpu_enable_latency_hiding_scheduler=true to XLA_FLAGS.",
    "cuda": "Launch each collective in a stream of its own once its input is ready, and wait for it with an event only "
    "where its result is needed.",
}
# DistributedDataParallel and FSDP overlap all that they can. Any other program shows by its times that it does.
_IS_DONE = """
FROM ranks WHERE hidden_ns > 0.1 * least(compute_ns, communication_ns)
    OR EXISTS (FROM phases WHERE regexp_matches(name, 'DistributedDataParallel|FullyShardedDataParallel|FSDP'))
    OR EXISTS (FROM modules WHERE regexp_matches(class_name, 'DistributedDataParallel|FullyShardedDataParallel|FSDP'))
"""
NEEDS = [
    needs.Need(
        "a program that does not overlap them already", lambda step: not step.connection.execute(_IS_DONE).fetchall()
    ),
    needs.ALL_RANKS,
]
_HIDDEN = (0.35, 0.7, 0.9)  # of the collectives' time. The last of them has nothing left to hide behind.
_BEHIND = (0.3, 0.6, 0.9)  # of the computation's time can hide them. That is about a backward pass.


def _change(timeline: Timeline, case: Case) -> None:
    traced = timeline.traced
    collectives = traced.of_class("category", "communication")
    if collective_ns := traced.time_ns(collectives):
        hidden = min(_HIDDEN[case], _BEHIND[case] * traced.time_ns(traced.is_kernel & ~collectives) / collective_ns)
        steps = np.unique(traced["step_id"])
        timeline.hold_at(timeline.graph.own_ns[collectives].sum() / len(steps), "kernel")  # they still run in turn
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
        f"{_HOW.get(step.framework, _HOW['cuda'])} That needs work which does not depend on it.",
        _change,
        **place_of(traced, exposed),
        method="assumed_rate",
    )
