"""Proposes the fused Adam, which makes one pass over the weights and their moments where the default makes eight."""

from typing import Any

import numpy as np

from kpipe.analysis.prediction import changes, needs
from kpipe.analysis.prediction.fixes import Proposal, place_of
from kpipe.analysis.prediction.step import Step
from kpipe.analysis.prediction.timeline import Case, Timeline, Traced
from kpipe.core.arrays import Array
from kpipe.instrument.in_pytorch.tuning.change import LiveChange, Offer

NEEDS = [needs.framework("pytorch")]
_FASTER = (2, 2.9, 3.3)  # the passes read and write 20 tensors of the weights' size, and the fused kernel 7
_HOST_LEFT = (0.8, 0.45, 0.25)


def _passes(traced: Traced) -> Array:
    is_adam = traced.with_trait("foreach_lerp").any() and traced.with_trait("foreach_sqrt").any()
    return np.asarray(traced.with_trait("foreach_pass") & ~traced.with_trait("leaves_weights") & is_adam)


def claimed(traced: Traced) -> Array:
    """Return the host's work for those passes. A stall before them may be anything, unless it is known to be theirs."""
    return np.asarray(traced.before(_passes(traced)) & (~traced.is_stall | traced.where("host_cause", "optimizer")))


def _change(timeline: Timeline, case: Case) -> None:
    changes.scale_kernels(timeline, np.where(_passes(timeline.traced), _FASTER[case], 1))
    timeline.graph.own_ns[claimed(timeline.traced)] *= _HOST_LEFT[case]


def propose(step: Step) -> Proposal | None:
    """Propose it if Adam or AdamW runs as foreach kernels."""
    traced = step.slowest.traced
    if not (passes := _passes(traced)).any():
        return None
    return Proposal(
        "Use the fused optimiser",
        'Give torch.optim.Adam or AdamW fused=True. In transformers\' Trainer that is optim="adamw_torch_fused".',
        _change,
        **place_of(traced, passes),
        method="assumed_rate",
    )


class FusedOptimiser(LiveChange):
    """Switches the optimisers that have a fused kernel over to it."""

    def _optimisers(self) -> list[Any]:
        """Return those that can be fused, and that the program has not fused itself."""
        import torch

        return [
            optimiser
            for optimiser in self.subject.optimisers
            if type(optimiser) in (torch.optim.Adam, torch.optim.AdamW, torch.optim.SGD)
            and "fused" in optimiser.defaults
            and not any(optimiser.defaults[name] for name in ("fused", "foreach", "differentiable"))
        ]

    def offers(self) -> list[Offer]:
        made = [self.subject.optimisers[each] for each in self._optimisers() if each.state]
        made = [each for each in made if not each.is_trainers or each.class_name == "AdamW"]
        lines = [self.subject.argument(each, "fused=True", 'optim="adamw_torch_fused"') for each in made]
        return [Offer("The fused optimiser", lines)] if lines and self.subject.trains else []

    def _set(self, is_fused: bool) -> None:
        """The fused kernel wants the count of steps beside the weights, and the others want it on the host."""
        for optimiser in self._optimisers():
            optimiser._step_supports_amp_scaling = is_fused
            for group in optimiser.param_groups:
                group["fused"] = is_fused or optimiser.defaults["fused"]
            for weights, state in optimiser.state.items():
                if "step" in state and not optimiser.defaults.get("capturable"):
                    state["step"] = state["step"].to(weights.device if is_fused else "cpu")

    def make(self) -> None:
        self._set(True)

    def undo(self) -> None:
        self._set(False)
