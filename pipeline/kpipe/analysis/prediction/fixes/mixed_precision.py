"""Proposes autocast for a PyTorch step whose products are in fp32 or TF32.

Products get faster, and so does whatever streams over their results. Each product also gains casts of its inputs.
"""

from typing import Any

import numpy as np

from kpipe.analysis.attribution.classifier import PRODUCTS, KernelClass
from kpipe.analysis.prediction import changes, needs
from kpipe.analysis.prediction.fixes import Proposal, is_convnet, tensor_cores
from kpipe.analysis.prediction.step import Step
from kpipe.analysis.prediction.timeline import Case, Timeline, Traced
from kpipe.core.arrays import Array
from kpipe.instrument.in_pytorch.tuning.change import Line, LiveChange, Offer

NEEDS = [needs.framework("pytorch"), needs.pipe("tensor_fp16", "tensor cores")]
_NARROW = ("bf16", "fp16", "fp8", "int8")

# How much faster each kind of kernel gets, at worst, likely and at best.
_TF32_PRODUCT = (1.6, 2.0, 2.6)
_ATTENTION = (2.5, 6, 9)  # FlashAttention takes over, which has no fp32
_STREAMING_IN_CONVNET = (1.4, 1.9, 2.0)
_STREAMING_ELSEWHERE = (0.7, 1.2, 1.7)  # residuals, norms and softmax stay in fp32
_LAYOUT = (1.1, 1.35, 2.0)
_NCHW_BATCH_NORM = (0.72, 0.8, 1.2)  # in bf16 PyTorch's own kernel stands in for cuDNN's, and is slower
_CASTS_OVER_PRODUCT = (0.7, 0.3, 0.15)  # of a matrix product's new time
_HOST_WORK = (1.5, 1.12, 1)  # the casts are launches too


def _products_in(traced: Traced, *precisions: str) -> Array:
    return traced.kernels(lambda kernel: kernel.category in PRODUCTS and kernel.precision in precisions)


def _streams(kernel: KernelClass) -> bool:
    return kernel.category in ("elementwise", "reduction") and bool(kernel.library) and "pooling" not in kernel.traits


def _change(timeline: Timeline, case: Case) -> None:
    traced, in_convnet = timeline.traced, is_convnet(timeline.traced)
    casts = 1 if in_convnet else 1 + _CASTS_OVER_PRODUCT[case]
    streaming = _STREAMING_IN_CONVNET if in_convnet else _STREAMING_ELSEWHERE
    factor = np.where(traced.kernels(_streams), streaming[case], 1.0)
    factor[traced.of_class("category", "copy")] = _LAYOUT[case] if in_convnet else 1
    factor[traced.with_trait("cudnn_nchw_training_norm")] = _NCHW_BATCH_NORM[case]
    factor[_products_in(traced, "tf32")] = _TF32_PRODUCT[case] / casts
    plain_gains = tensor_cores.gains(timeline, "tensor_fp16") or (1, 1, 1)
    factor[traced.kernels(tensor_cores.is_plain_product)] = plain_gains[case] / casts
    factor[_products_in(traced, "fp32", "tf32") & traced.of_class("category", "attention")] = _ATTENTION[case]
    changes.scale_kernels(timeline, factor, tensor_cores.FLOOR_NS, bytes_left=0.5)
    changes.scale_dispatch(timeline, _HOST_WORK[case])
    timeline.made.add("mixed_precision")


def propose(step: Step) -> Proposal | None:
    """Propose it if next to none of the step's products are in half precision."""
    traced = step.slowest.traced
    in_fp32 = _products_in(traced, "fp32", "tf32")
    if traced.time_ns(in_fp32) <= 10 * traced.time_ns(_products_in(traced, *_NARROW)):
        return None
    # Autocast runs cuDNN's recurrent layers in fp16 whatever type it is given, so their gradients need scaling.
    has_bf16 = tensor_cores.gains(step.slowest, "tensor_bf16") and not traced.with_trait("cudnn_recurrent").any()
    dtype = "torch.bfloat16)" if has_bf16 else "torch.float16), with a GradScaler for training"
    return Proposal(
        "Run the model in mixed precision",
        f'Put the forward pass and the loss inside torch.autocast("cuda", {dtype}. Check that the results still hold.',
        _change,
        kernel_id=traced.weightiest(in_fp32, "kernel_id"),
        method="assumed_rate",
    )


class Autocast(LiveChange):
    """Runs the models under autocast, in bf16. fp16 would need a GradScaler in the program's own loop."""

    lowers_precision = True

    def offers(self) -> list[Offer]:
        """Offer it for the models in fp32, unless a recurrent layer is trained on a GPU.

        Autocast runs such a layer in fp16 although it is asked for bf16, and small gradients would vanish.
        """
        import torch

        subject, device = self.subject, self.subject.device
        if subject.trains and device.type == "cuda" and any(m.has(torch.nn.RNNBase) for m in subject.used_models):
            return []
        models = [model for model in subject.used_models if model.is_fp32]
        if not models or (device.type == "cuda" and torch.cuda.get_device_capability(device) < (8, 0)):
            return []
        lines = [line for model in models for line in self._blocks(model)]
        # Lightning's setting takes in the loss too, and PyTorch refuses this one under autocast.
        refuses = subject.framework == "lightning" and subject.mentions(r"\b(BCELoss|binary_cross_entropy)\(")
        if subject.framework and not refuses:
            setting = "bf16=True" if subject.framework == "transformers" else 'precision="bf16-mixed"'
            lines = [subject.trainer_setting(setting)]
        settings = {"models": sorted({model.class_name for model in models})}
        generates = not subject.trains and any(model.is_generating for model in models)
        return [Offer("Autocast to bf16", lines, {**settings, "generates": generates})]

    def _blocks(self, model: Any) -> list[Line]:
        """Return a block for each line that calls a model. The code around it keeps getting fp32, as in the trial."""
        lines = []
        for place, is_direct in model.called_at.items():
            snippet = f'with torch.autocast("{self.subject.device.type}", torch.bfloat16):'
            if is_direct:
                snippet += "  # the model alone" + ("" if model.returns_loss else ", then .float()")
            lines.append(Line(place.first if place else None, "around", snippet))
        return lines

    def _casts_kept(self, keywords: dict[str, Any]) -> Any:
        """Keep the weights' casts from token to token, as one block around `generate` does.

        They are dropped as the next generation begins, since the program may have loaded other weights.
        """
        from contextlib import ExitStack

        import torch

        block = ExitStack()
        if self.settings["generates"]:
            cache = keywords.get("past_key_values")
            if cache is None or (hasattr(cache, "get_seq_length") and not cache.get_seq_length()):
                torch.clear_autocast_cache()
            torch.autocast_increment_nesting()
            block.callback(torch.autocast_decrement_nesting)
        return block

    def _under_autocast(self, function: Any) -> Any:
        """The results go back to fp32, unless they hold the loss already."""
        import torch

        narrow = torch.bfloat16, torch.float16  # the second is that of a recurrent layer's state

        def call(*arguments: Any, **keywords: Any) -> Any:
            with self._casts_kept(keywords), torch.autocast(self.subject.device.type, torch.bfloat16):
                result = function(*arguments, **keywords)
            if isinstance(result, dict) and "loss" in result:
                return result
            return torch.utils._pytree.tree_map(
                lambda each: each.float() if torch.is_tensor(each) and each.dtype in narrow else each, result
            )

        return call

    def _to_fp32(self, part: Any) -> None:
        """A cache that was begun under autocast goes on without it."""
        import torch

        for each in part if isinstance(part, (list, tuple)) else ():
            self._to_fp32(each)
        if torch.is_tensor(part):
            part.data = part.data.float() if part.dtype == torch.bfloat16 else part.data
        elif type(part).__name__.endswith(("Cache", "Layer")):
            self._to_fp32(list(vars(part).values()))

    def make(self) -> None:
        for model in self.subject.models_of(self.settings["models"]):
            model.around = self._under_autocast

    def undo(self) -> None:
        import torch

        for model in self.subject.models:
            model.around = None
            self._to_fp32(model.cache())
        torch.clear_autocast_cache()
