"""Proposes CUDA graphs for the parts of a step that one can hold.

A graph replays fixed launches, and the host cannot wait inside it. So a step falls into parts at its waits, and a part
can be captured if its launches come again just so, with grids that stay the same from step to step.
"""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from kpipe.analysis.prediction import changes
from kpipe.analysis.prediction.fixes import Proposal, place_of
from kpipe.analysis.prediction.needs import Need
from kpipe.analysis.prediction.step import Step
from kpipe.analysis.prediction.timeline import Case, Timeline, Traced
from kpipe.core import units
from kpipe.core.arrays import NONE, Array, groups
from kpipe.instrument.in_pytorch.tuning.change import LiveChange, Offer

_NEARLY_ALL = 0.9
_FEWEST_IN_A_PART = 5  # launches. A graph of fewer costs as much to launch as they do
_HOW = {
    "pytorch": 'Use torch.compile(mode="reduce-overhead") or torch.cuda.graph',
    "jax": "Put it all under one jax.jit, with jax.lax.scan for loops",
    "cupy": "Record it between stream.begin_capture() and stream.end_capture(), and launch that graph",
    "cuda": "Record it between cudaStreamBeginCapture and cudaStreamEndCapture, and call cudaGraphLaunch",
}


@dataclass
class _Parts:
    """The events that can be captured, and whether one graph holds nearly all of a step's kernels."""

    events: Array
    is_whole_step: bool


def _one_by_one(traced: Traced) -> Array:
    return np.asarray(traced.is_kernel & ~traced.where("in_graph", True))


def _parts(traced: Traced) -> _Parts:
    is_wait = traced.where("kind", "wait") & traced.where("guessed", False) | traced.where("kind", "loader")
    step_id = traced["step_id"]
    part_of = np.cumsum(is_wait | (np.diff(step_id, prepend=NONE) != 0))
    kernels, kernel_id, blocks = np.flatnonzero(_one_by_one(traced)), traced["kernel_id"], traced["blocks"]
    parts = [kernels[each] for each in groups(part_of[kernels]).values()]
    contents = [np.sort(kernel_id[part] ^ blocks[part]).tobytes() for part in parts]
    times, steps = Counter(contents), len(np.unique(step_id))
    kept = [
        part
        for part, content in zip(parts, contents, strict=True)
        if times[content] >= (max(2, (steps - 1) / 2) if steps > 2 else 1) and not traced.has_varying_shape[part].any()
    ]
    largest = {step_id[part[0]]: part for part in sorted(kept, key=len)}
    in_timed_steps = step_id[kernels] != step_id[0]
    held = np.isin(kernels, np.concatenate([kernels[:0], *largest.values()]))[in_timed_steps]
    if len(held) and held.mean() >= _NEARLY_ALL:
        return _Parts(np.ones(len(part_of), bool), is_whole_step=True)
    events = np.zeros(len(part_of), bool)
    for part in (part for part in kept if len(part) >= _FEWEST_IN_A_PART):
        events[part[0] - 1 : part[-1] + 1] = True  # from the call of its first kernel
    return _Parts(events, is_whole_step=False)


def capturable_share(step: Step) -> float:
    """Return the share of a step's single launches that graphs could hold as the program is."""
    traced = step.slowest.traced
    return float(_parts(traced).events[_one_by_one(traced)].mean()) if _one_by_one(traced).any() else 1.0


NEEDS = [Need("launches that repeat with the same shapes, and with no wait between them", capturable_share)]


def _change(timeline: Timeline, case: Case) -> None:
    changes.use_graphs(timeline, case, _parts(timeline.traced).events)


def propose(step: Step) -> Proposal | None:
    """Propose it unless most kernels are in graphs already."""
    traced, how = step.slowest.traced, _HOW[step.framework]
    if _one_by_one(traced).sum() <= traced.where("kind", "kernel", "graph").sum() / 2:
        return None
    parts = _parts(traced)
    waits = (traced.where("kind", "wait") & traced.where("guessed", False)).sum() / len(np.unique(traced["step_id"]))
    if parts.is_whole_step:
        outside = " Uploads and the reading of results stay outside." if waits else ""
        return Proposal("Replay the step as a CUDA graph", f"{how}.{outside}", _change)
    return Proposal(
        "Replay the parts between the waits as CUDA graphs",
        f"No one graph can hold the step, as the host waits {units.count(max(1, round(waits)), 'time')} in it. "
        f"The parts that repeat exactly have {units.percent(capturable_share(step))} of the launches. "
        f"For each: {how}.",
        _change,
        **place_of(traced, parts.events & traced.is_kernel, traced.is_kernel.astype(float)),
    )


class CudaGraphs(LiveChange):
    """Has torch.compile record the models' forward and backward passes as graphs."""

    compiles = True

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._compiled: dict[Any, Any] = {}  # by model
        self._first_setup: set[LiveChange] | None = None  # the changes under which the graphs' pool was filled

    def offers(self) -> list[Offer]:
        subject, models = self.subject, self.subject.used_models
        if subject.device.type != "cuda" or subject.is_compiled or any(model.shapes_vary for model in models):
            return []
        if any(model.results.are_kept for model in models):  # each replay would overwrite them
            return []
        lines = [model.compiling_line(mode="reduce-overhead") for model in models]
        settings = {"models": sorted({model.class_name for model in models})}
        return [Offer("Compile to CUDA graphs", lines, settings, is_long_shot="cuda_graphs" not in subject.proposed)]

    def make(self) -> None:
        for model in self.subject.models_of(self.settings["models"]):
            model.inner = self._compiled[model] = self._compiled.get(model) or model.compile(mode="reduce-overhead")

    def undo(self) -> None:
        for model in self._compiled:
            model.inner = model.original

    def uncounted_bytes(self, made: set[LiveChange]) -> int | None:
        """Return the part of the graphs' pool that PyTorch counts as free, although each replay works in it.

        All graphs share one pool, so its size says nothing about those of a later setup.
        """
        import torch

        self._first_setup = self._first_setup or made
        if made != self._first_setup:
            return None
        segments = [each for each in torch.cuda.memory_snapshot() if any(each["segment_pool_id"])]
        return sum(each["total_size"] - each["allocated_size"] for each in segments)
