"""Proposes to turn cuDNN's benchmark off, where shapes keep changing and it tries all algorithms for each anew.

A trial is a convolution that the host waits for. After the last trial of a search, the winner runs once more.
"""

import numpy as np

from kpipe.analysis.prediction import changes, needs
from kpipe.analysis.prediction.fixes import Proposal, place_of
from kpipe.analysis.prediction.step import Step
from kpipe.analysis.prediction.timeline import Case, Timeline, Traced
from kpipe.core.arrays import Array
from kpipe.instrument.in_pytorch.tuning.change import LiveChange, Offer

NEEDS = [needs.framework("pytorch")]
_FEWEST_TRIALS = 3  # in a search
_KERNEL_SPEED = (0.6, 0.9, 1)  # of the algorithm that cuDNN's heuristics choose, beside the fastest
_ONE_PLAN_NS = (5e6, 5e5, 1e5)  # the host's time for the one plan that a new shape needs with no search


def claimed(traced: Traced) -> Array:
    """Return all events of the searches: from the last other kernel up to the last wait among convolutions."""
    is_main = traced.is_kernel & ~traced.with_trait("helper")
    is_convolution = traced.of_class("category", "convolution")
    stretch = np.cumsum(is_main & ~is_convolution)
    is_wait = traced.where("kind", "wait") & traced.where("launch_id", None)
    positions = np.arange(len(stretch))
    last_kernel = np.maximum.accumulate(positions * is_main)
    trials = np.unique(last_kernel[is_wait & is_convolution[last_kernel]])
    last_wait = np.zeros(stretch[-1] + 1, np.int64)
    np.maximum.at(last_wait, stretch[is_wait], positions[is_wait])
    is_search = np.bincount(stretch[trials], minlength=len(last_wait)) >= _FEWEST_TRIALS
    is_start = np.diff(stretch, prepend=0) > 0
    return np.asarray(is_search[stretch] & (positions <= last_wait[stretch]) & ~is_start)


def _change(timeline: Timeline, case: Case) -> None:
    traced, searches = timeline.traced, claimed(timeline.traced)
    changes.drop_kernels(timeline, searches & traced.is_kernel, with_dispatch=False)
    changes.stop_waiting(timeline, searches)
    on_host, own_ns = searches & traced.where("kind", "host"), timeline.graph.own_ns
    search = np.cumsum(~searches)[on_host]  # the same number for all events of one search
    search_ns = np.bincount(search, own_ns[on_host])[search]
    own_ns[on_host] *= np.minimum(1, _ONE_PLAN_NS[case] / search_ns.clip(min=1))
    changes.scale_kernels(timeline, np.where(traced.of_class("category", "convolution"), _KERNEL_SPEED[case], 1))


def propose(step: Step) -> Proposal | None:
    """Propose it if there are such searches, and not just a program that waits for each of its convolutions."""
    traced = step.slowest.traced
    searches = claimed(traced)
    trials, builds_plans = searches & traced.is_kernel, traced.is_stall & traced.in_operator("convolution")
    if not (searches & (traced.has_varying_shape | builds_plans)).any():
        return None
    return Proposal(
        "Do not let cuDNN tune itself for every shape",
        "Set torch.backends.cudnn.benchmark = False, or pad the inputs to a few sizes. "
        "cuDNN now tries all its algorithms again for each new shape.",
        _change,
        **place_of(traced, trials),
        method="assumed_rate",
    )


class CudnnBenchmark(LiveChange):
    """Turns the benchmark on where the shapes stay the same, and off where they do not."""

    needs_new_start = True  # cuDNN keeps the algorithm that it has chosen for a shape

    def offers(self) -> list[Offer]:
        import torch

        subject = self.subject
        models = [model for model in subject.used_models if model.has(torch.nn.modules.conv._ConvNd)]
        is_on = not any(model.shapes_vary for model in models)
        if subject.device.type != "cuda" or not models or torch.backends.cudnn.benchmark == is_on:
            return []
        if is_on and torch.backends.cudnn.deterministic:  # the program wants the same algorithms in every run
            return []
        title = "Let cuDNN choose its fastest algorithms" if is_on else "Do not let cuDNN tune itself for every shape"
        line = subject.first_line(f"torch.backends.cudnn.benchmark = {is_on}")
        if subject.framework == "lightning":
            line = subject.trainer_setting(f"benchmark={is_on}")
        return [Offer(title, [line], {"on": is_on}, is_long_shot=is_on)]

    def make(self) -> None:
        """The program may set it too, and later."""
        import torch

        torch.backends.cudnn.benchmark = self.settings["on"]
        setting = type(torch.backends.cudnn).__dict__["benchmark"]
        setting.setter = lambda value: None
