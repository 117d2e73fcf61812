"""Proposes another backend for attention, where cuDNN's holds up the host to build a plan for each new shape."""

import numpy as np

from kpipe.analysis.prediction import changes, needs
from kpipe.analysis.prediction.fixes import Proposal, host_place_of
from kpipe.analysis.prediction.step import Step
from kpipe.analysis.prediction.timeline import Case, Timeline, Traced
from kpipe.core import units
from kpipe.core.arrays import Array
from kpipe.instrument.in_pytorch.tuning.change import LiveChange, Offer

NEEDS = [needs.framework("pytorch")]
_KERNEL_SPEED = (0.5, 0.85, 1.1)  # of the other backends, beside cuDNN's
_DISPATCH_LEFT = (1, 0.4, 0.2)  # cuDNN looks its plan up in every call
_PLAN_NS = 20_000_000  # no plan is built in less


def claimed(traced: Traced) -> Array:
    """Return the stalls in cuDNN's attention, or just before its kernels where nothing says what the host did."""
    is_unknown = traced.where("host_operator", None) & traced.where("host_function", None)
    is_unknown &= traced.where("host_cause", None, "backward") & (traced["own_ns"] > _PLAN_NS)
    is_before = traced.before(traced.with_trait("cudnn_attention"))
    # Python has no frames in autograd's thread, and the kernels of a new shape may be lent no operator.
    is_inside = traced.in_operator("cudnn_attention") | (is_before & traced.where("host_cause", "backward"))
    is_inside |= is_before & traced.where("host_function", "sdpa_attention_forward")
    return np.asarray(traced.is_stall & (is_inside | (is_before & is_unknown)))


def _change(timeline: Timeline, case: Case) -> None:
    traced = timeline.traced
    is_dispatch = traced.before(traced.with_trait("cudnn_attention")) & traced.where("kind", "host") & ~traced.is_stall
    timeline.graph.own_ns[is_dispatch] *= _DISPATCH_LEFT[case]
    timeline.graph.own_ns[claimed(traced)] = 0
    changes.scale_kernels(timeline, np.where(traced.with_trait("cudnn_attention"), _KERNEL_SPEED[case], 1))


def propose(step: Step) -> Proposal | None:
    """Propose it if there are such stalls."""
    traced = step.slowest.traced
    if (longest_ns := traced["own_ns"][stalls := claimed(traced)].max(initial=0)) < _PLAN_NS:
        return None
    remedy = (
        "Call torch.backends.cuda.enable_cudnn_sdp(False) once, before the model runs. cuDNN builds a plan for each "
        f"new shape, which holds the host for up to {units.duration(longest_ns)}, and here the shapes keep changing."
    )
    if traced.of_class("library", "inductor").any():
        remedy += ' Also set torch.compiler.config.cache_key_tag to "no_cudnn", or cached code keeps using cuDNN.'
    return Proposal(
        "Turn off cuDNN's attention",
        remedy,
        _change,
        **host_place_of(traced, stalls),
        method="assumed_rate",
    )


class OtherAttention(LiveChange):
    """Turns cuDNN's attention off."""

    def offers(self) -> list[Offer]:
        if "attention_backend" not in self.subject.proposed or self.subject.is_compiled:
            return []
        line = self.subject.first_line("torch.backends.cuda.enable_cudnn_sdp(False)")
        return [Offer("Turn off cuDNN's attention", [line])]

    def make(self) -> None:
        import torch

        torch.backends.cuda.enable_cudnn_sdp(False)

    def undo(self) -> None:
        import torch

        torch.backends.cuda.enable_cudnn_sdp(True)


class OtherCompiledAttention(LiveChange):
    """Turns cuDNN's attention off in a program that uses torch.compile.

    Compiled code keeps its backend, also in the compiler's cache on disk. So this takes a new start and a new tag.
    """

    needs_new_start = True

    def offers(self) -> list[Offer]:
        if "attention_backend" not in self.subject.proposed or not self.subject.is_compiled:
            return []
        snippet = 'torch.backends.cuda.enable_cudnn_sdp(False)\ntorch.compiler.config.cache_key_tag += "no_cudnn"'
        return [Offer("Turn off cuDNN's attention", [self.subject.first_line(snippet)])]

    def make(self) -> None:
        import torch

        torch.backends.cuda.enable_cudnn_sdp(False)
        torch.compiler.config.cache_key_tag += "no_cudnn"
