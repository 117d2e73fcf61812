"""Proposes to fuse a step that streams over memory with one eager kernel after another.

A chain is the memory-bound kernels between two products. Fused, it reads and writes its tensors about once, so it takes
about as long as its longest kernel does now. cupy.fuse takes one expression at a time, so there a chain is only a few
successive elementwise kernels over arrays of one size.
"""

from functools import partial
from typing import Any

import numpy as np

from kpipe.analysis.attribution.classifier import KernelClass
from kpipe.analysis.prediction import changes, needs
from kpipe.analysis.prediction.fixes import Proposal, channels_last, place_of
from kpipe.analysis.prediction.step import Step
from kpipe.analysis.prediction.timeline import Case, Timeline, Traced
from kpipe.core import units
from kpipe.core.arrays import Array
from kpipe.instrument.in_pytorch.tuning.change import Line, LiveChange, Offer

NEEDS = [needs.framework("pytorch", "cupy")]
_STREAMING = ("elementwise", "copy", "normalisation", "reduction")
_WORTH_NAMING = 0.2  # of the gain
_ENOUGH = 0.05  # of the kernel time must be there to fuse away

_OVER_LONGEST = (1.5, 1.1, 0.85)  # a fused chain's time, at worst, likely and at best
_LAUNCHES_LEFT = (10, 5, 2)  # of a chain
_ATTENTION = (0.5, 0.85, 1)  # how much faster it gets: a compiled model may build a mask that it did without
_DISPATCH = (1.2, 0.9, 0.55)  # the host's work for each launch that is left
_DISPATCH_WITH_BATCH_NORM = (1.6, 1.25, 0.8)  # Inductor makes more kernels of a batch norm in training than there were
_IN_AN_EXPRESSION = (2, 2, 4)  # of CuPy's kernels, as in a * x + y


def _is_ufunc(kernel: KernelClass) -> bool:
    return kernel.library == "cupy" and kernel.category == "elementwise"


def _can_fuse(kernel: KernelClass) -> bool:
    is_eager = kernel.library == "pytorch" or kernel.layout == "conversion" or "cudnn_batch_norm" in kernel.traits
    return is_eager and kernel.category in _STREAMING


def _chains(traced: Traced) -> tuple[Array, Array]:
    """Return the positions of the kernels that can be fused, chain after chain, and the number of each one's chain."""
    kernels = np.flatnonzero(traced.is_kernel)
    step, stream = traced["step_id"], traced["stream"]
    kernels = kernels[np.lexsort((stream[kernels], step[kernels]))]
    can_fuse = traced.kernels(_can_fuse)[kernels]
    begins = ~can_fuse | (np.diff(step[kernels], prepend=0) != 0) | (np.diff(stream[kernels], prepend=0) != 0)
    return kernels[can_fuse], np.unique(np.cumsum(begins)[can_fuse], return_inverse=True)[1]


def _expressions(traced: Traced, case: Case) -> tuple[Array, Array]:
    """Return the same for CuPy. A wait, or a kernel of another size or kind, ends an expression."""
    events = np.flatnonzero(traced.is_kernel | traced.where("kind", "wait"))
    can_fuse, place = traced.kernels(_is_ufunc)[events], np.arange(len(events))
    begins = ~can_fuse | ~np.roll(can_fuse, 1)
    for column in "step_id", "stream", "blocks":
        begins |= np.diff(traced[column][events], prepend=0) != 0
    begins |= (place - np.maximum.accumulate(place * begins)) % _IN_AN_EXPRESSION[case] == 0
    return events[can_fuse], np.unique(np.cumsum(begins)[can_fuse], return_inverse=True)[1]


def _fuse(timeline: Timeline, case: Case, kernels: Array, chain: Array, launches_left: int) -> None:
    own_ns = timeline.graph.own_ns
    kernels = kernels[np.lexsort((-own_ns[kernels], chain))]  # the longest of each chain comes first
    longest = np.searchsorted(chain, chain)
    is_left = np.arange(len(chain)) - longest < launches_left
    times_ns = own_ns[kernels]
    fused_ns = np.minimum(_OVER_LONGEST[case] * times_ns[longest], np.bincount(chain, times_ns)[chain])
    own_ns[kernels] *= fused_ns / np.bincount(chain, times_ns * is_left)[chain].clip(min=1)
    gone = np.zeros(len(own_ns), bool)
    gone[kernels[~is_left]] = True
    changes.drop_kernels(timeline, gone)


def _fuse_chains(timeline: Timeline, case: Case, has_volumes: bool) -> None:
    """The compiler chooses the layout channels_last by itself, but only for images."""
    kernels, chain = _chains(timeline.traced)
    if has_volumes:
        stays = timeline.traced.of_class("layout", "conversion")[kernels]
        kernels, chain = kernels[~stays], chain[~stays]
    elif channels_last.applies(timeline.traced):
        channels_last.change(timeline, case)
    _fuse(timeline, case, kernels, chain, _LAUNCHES_LEFT[case])


def _fuse_expressions(timeline: Timeline, case: Case) -> None:
    _fuse(timeline, case, *_expressions(timeline.traced, case), launches_left=1)


def _change(timeline: Timeline, case: Case, has_volumes: bool) -> None:
    _fuse_chains(timeline, case, has_volumes)
    changes.scale_kernels(timeline, np.where(timeline.traced.of_class("category", "attention"), _ATTENTION[case], 1))
    has_batch_norm = timeline.traced.with_trait("batch_norm_backward").any()
    changes.scale_dispatch(timeline, (_DISPATCH_WITH_BATCH_NORM if has_batch_norm else _DISPATCH)[case])


def _how_to_compile(traced: Traced) -> str:
    if traced.of_class("library", "inductor").any():
        return (
            "Part of the step is compiled already, and these kernels run outside it. Compile their code too, or remove "
            "the graph break that TORCH_LOGS=graph_breaks shows."
        )
    call = "torch.compile(…, dynamic=True), as the shapes vary," if traced.shapes_vary else "torch.compile"
    return f"Call {call} on the model, or on each of its repeated blocks."


def propose(step: Step) -> Proposal | None:
    """Propose it if it would take enough off the kernels' time. Name the module that has most of that."""
    traced, after, is_cupy = step.slowest.traced, step.slowest.copy(), step.framework == "cupy"
    has_volumes = channels_last.has_volumes(step)
    if is_cupy:
        _fuse_expressions(after, Case.LIKELY)
    else:
        _fuse_chains(after, Case.LIKELY, has_volumes)
    fused, gains_ns = traced.kernels(_is_ufunc if is_cupy else _can_fuse), traced["own_ns"] - after.graph.own_ns
    gain_ns = gains_ns[fused].sum()
    if gain_ns <= _ENOUGH * traced.time_ns(traced.is_kernel):
        return None
    if is_cupy:
        return Proposal(
            "Fuse the elementwise expressions with cupy.fuse",
            "Put each expression such as a * x + y into a function with @cupy.fuse(), or into a "
            "cupy.ElementwiseKernel. It then writes no temporary array.",
            _fuse_expressions,
            **place_of(traced, fused, gains_ns),
            method="assumed_rate",
        )
    remedy = _how_to_compile(traced)
    class_name = traced.weightiest(fused, "class_name", gains_ns)
    inside = fused & traced.where("class_name", class_name)
    if class_name and (share := gains_ns[inside].sum() / gain_ns) > _WORTH_NAMING:
        remedy += f" Of the gain, {units.percent(min(1, share))} is in {class_name}."
        fused = inside
    return Proposal(
        "Fuse the memory-bound kernels with torch.compile",
        remedy,
        partial(_change, has_volumes=has_volumes),
        **place_of(traced, fused, gains_ns),
        method="assumed_rate",
    )


class Compile(LiveChange):
    """Compiles the models' repeated blocks, in the time of one block of each stack, or else the whole models."""

    compiles = True

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._compiled: dict[Any, Any] = {}  # by block or model

    @staticmethod
    def _stacks(model: Any) -> list[dict[str, Any]]:
        """Return the stacks of identical blocks, such as an encoder's and a decoder's, each with its blocks by path.

        Each takes its own time to compile, so it must add a fifth to the weights of the larger ones. Together they
        must have a fifth of the model's.
        """
        copies: dict[Any, dict[str, Any]] = {}
        for path, module in model.module.named_modules():
            if path.rpartition(".")[2].isdigit() and module._modules:
                shapes = tuple(each.shape for each in module.parameters())
                copies.setdefault((type(module), shapes), {})[path] = module
        found = [
            (sum(shape.numel() for shape in shapes) * len(blocks), len(blocks), blocks)
            for (kind, shapes), blocks in copies.items()
            if len(blocks) == sum(type(each) is kind for each in model.module.modules()) > 1
            and not kind.forward.__module__.startswith("torch.nn.")  # `compile` does nothing for those
        ]
        stacks, weights, taken = [], 0, set[Any]()
        for size, _, blocks in sorted(found, key=lambda each: each[:2], reverse=True):
            own = {each for block in blocks.values() for each in block.parameters()}
            if 5 * size > weights and own.isdisjoint(taken):  # it is neither inside another stack nor around one
                stacks.append(blocks)
                weights += size
                taken |= own
        return stacks if 5 * weights > sum(each.numel() for each in model.module.parameters()) else []

    @staticmethod
    def _block_line(model: Any, blocks: dict[str, Any], arguments: str) -> Line:
        holder, class_name = next((path.rpartition(".")[0], type(each).__name__) for path, each in blocks.items())
        if list(model.module.get_submodule(holder).children()) == list(blocks.values()):
            snippet = f"for block in {model.name_of(holder)}: block.compile({arguments})"
        else:
            snippet = f'for block in {model.name}.modules():\n    if type(block).__name__ == "{class_name}": '
            snippet += f"block.compile({arguments})"
        line: Line = model.line(snippet)
        return line

    def offers(self) -> list[Offer]:
        if self.subject.is_compiled:
            return []
        models, offers = self.subject.used_models, []
        options = {"dynamic": True} if any(model.shapes_vary for model in models) else {}
        # With a cache, each block is compiled anew for its own index, and PyTorch gives up after eight.
        if blocked := [model for model in models if self._stacks(model) and not model.has_cache]:
            arguments = "dynamic=True" if options else ""
            lines = [self._block_line(model, stack, arguments) for model in blocked for stack in self._stacks(model)]
            settings = {"models": sorted({each.class_name for each in blocked}), "options": options, "blocks": True}
            offers.append(Offer("Compile each block", lines, settings, compiles_little=True))
        lines = [model.compiling_line(**options) for model in models]
        settings = {"models": sorted({each.class_name for each in models}), "options": options, "blocks": False}
        return [*offers, Offer("Compile the model", lines, settings, is_long_shot=bool(offers))]

    def make(self) -> None:
        options = self.settings["options"]
        for model in self.subject.models_of(self.settings["models"]):
            if not self.settings["blocks"]:
                model.inner = self._compiled[model] = self._compiled.get(model) or model.compile(**options)
                continue
            for block in (block for stack in self._stacks(model) for block in stack.values()):
                if block not in self._compiled:
                    block.compile(**options)
                block._compiled_call_impl = self._compiled.setdefault(block, block._compiled_call_impl)

    def undo(self) -> None:
        for each in self._compiled:
            if self.settings["blocks"]:
                each._compiled_call_impl = None
            else:
                each.inner = each.original
