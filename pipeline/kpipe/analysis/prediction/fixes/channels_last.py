"""Proposes the channels_last format for a convolutional net that keeps its tensors as NCHW.

Tensor cores want NHWC, so cuDNN converts around each convolution. Batch norm and depthwise convolutions also have
better kernels for NHWC. Group norm and instance norm have none, so PyTorch copies their tensors to NCHW and back.
"""

import json

import numpy as np

from kpipe.analysis.prediction import changes, needs
from kpipe.analysis.prediction.fixes import Proposal, is_convnet
from kpipe.analysis.prediction.step import Step
from kpipe.analysis.prediction.timeline import Case, Timeline, Traced
from kpipe.core.arrays import Array
from kpipe.instrument.in_pytorch.tuning.change import LiveChange, Offer

TABLES = ["operators"]
_SHAPES = """
SELECT shapes FROM operators WHERE contains(name, 'conv') AND shapes IS NOT NULL ORDER BY kernel_ns DESC LIMIT 1
"""
_FORMATS = {4: "torch.channels_last", 5: "torch.channels_last_3d"}  # by the dimensions of a convolution's input
_ENOUGH_CONVERSIONS = 0.01  # of the kernel time. A net that is NHWC already still converts its input.

# How much faster each kind of kernel gets, at worst, likely and at best.
_DEPTHWISE = (1.5, 3.8, 5)
_CUDNN_NORM, _CUDNN_NORM_IN_HALF = (1.1, 1.5, 2.0), (1.6, 2.2, 3)
_PRODUCT = (0.9, 1.1, 1.25)
# PyTorch's own batch norm has one kernel that only streams over the tensor. In NHWC all of them take this many times
# that.
_NORM_OVER_PASS = (4.2, 3.2, 2.6)
_NORM_WITH_COPIES = (7, 5.5, 3)  # times as long as without. The likely value is that of one U-Net.


def _for_nchw(traced: Traced) -> Array:
    """Return the kernels that would not run in NHWC."""
    return np.asarray(traced.of_class("layout", "conversion") | traced.with_trait("depthwise"))


def _dimensions(step: Step) -> int | None:
    """Return those of the weightiest convolution's input, if the trace has its shapes."""
    for (shapes,) in step.connection.execute(_SHAPES).fetchall():
        return next((len(shape) for shape in json.loads(shapes) if isinstance(shape, list) and shape), None)
    return None


def has_volumes(step: Step) -> bool:
    """Say whether the convolutions are in three dimensions."""
    return _dimensions(step) == 5


NEEDS = [
    needs.framework("pytorch"),
    needs.pipe("tensor_fp16", "tensor cores"),
    needs.Need("convolutions of images or volumes", lambda step: _dimensions(step) in (None, *_FORMATS)),
]


def applies(traced: Traced) -> bool:
    """Say whether a step spends time on being NCHW."""
    is_wasteful = traced.time_ns(_for_nchw(traced)) > _ENOUGH_CONVERSIONS * traced.time_ns(traced.is_kernel)
    return is_convnet(traced) and is_wasteful


def change(timeline: Timeline, case: Case) -> None:
    """Make the change, unless another fix has."""
    if "channels_last" in timeline.made:
        return
    timeline.made.add("channels_last")
    traced = timeline.traced
    factor = np.where(traced.of_class("category", "gemm", "convolution"), _PRODUCT[case], 1.0)
    factor[traced.with_trait("depthwise")] = _DEPTHWISE[case]
    cudnn_norm = _CUDNN_NORM_IN_HALF if "mixed_precision" in timeline.made else _CUDNN_NORM
    factor[traced.with_trait("cudnn_nchw_training_norm")] = cudnn_norm[case]
    own_norm, pass_ns = traced.with_trait("pytorch_batch_norm"), traced.time_ns(traced.with_trait("batch_norm_pass"))
    if pass_ns and (own_norm & traced.with_trait("batch_norm_backward")).any():
        factor[own_norm] = traced.time_ns(own_norm) / (_NORM_OVER_PASS[case] * pass_ns)
    changes.scale_kernels(timeline, factor, is_same_work=True)
    changes.drop_kernels(timeline, traced.of_class("layout", "conversion"), with_dispatch=False)


def _change_eagerly(timeline: Timeline, case: Case) -> None:
    """Unlike a compiled model, an eager one copies around the norms that lack the format."""
    change(timeline, case)
    traced = timeline.traced
    in_instance_norm = traced.where("class_name", "InstanceNorm2d", "InstanceNorm3d") & traced.is_kernel
    timeline.graph.own_ns[traced.with_trait("group_norm") | in_instance_norm] *= _NORM_WITH_COPIES[case]


def propose(step: Step) -> Proposal | None:
    """Propose it for a PyTorch step that converts layouts, or uses PyTorch's depthwise kernels."""
    traced = step.slowest.traced
    if not applies(traced):
        return None
    known = _FORMATS.get(_dimensions(step) or 0)
    return Proposal(
        f"Keep the tensors in the {(known or _FORMATS[4]).removeprefix('torch.')} format",
        f"Call .to(memory_format={known or _FORMATS[4]}) on the model, and on each batch."
        + ("" if known else f" For Conv3d, that is {_FORMATS[5]}."),
        _change_eagerly,
        kernel_id=traced.weightiest(_for_nchw(traced), "kernel_id"),
        method="assumed_rate",
    )


class ChannelsLast(LiveChange):
    """Gives the convolutions' weights that format. Their results then have it too."""

    def offers(self) -> list[Offer]:
        """safetensors' `save_file` refuses weights in that format, which would end the program at a checkpoint."""
        import torch
        from torch import nn

        if self.subject.mentions(r"\bsave_file\("):
            return []
        kinds = {"channels_last": (nn.Conv2d, nn.ConvTranspose2d), "channels_last_3d": (nn.Conv3d, nn.ConvTranspose3d)}
        for name, kind in kinds.items():
            models = []
            for model in self.subject.used_models:
                weights = [each.weight for each in model.module.modules() if isinstance(each, kind)]
                if not all(each.is_contiguous(memory_format=getattr(torch, name)) for each in weights):
                    models.append(model)
            if models:
                lines = [model.line(f"{model.name}.to(memory_format=torch.{name})") for model in models]
                settings = {"models": sorted({model.class_name for model in models}), "format": name}
                return [Offer(f"The {name} format", lines, settings)]
        return []

    def _convert(self, name: str) -> None:
        """An optimiser's moments must have the strides of their weights."""
        import torch

        for model in self.subject.models_of(self.settings["models"]):
            model.module.to(memory_format=getattr(torch, name))
            # Compiled code looks at the strides of a module's weights again only once their dictionary has changed.
            for module in model.module.modules():
                for key in list(module._parameters.keys()):
                    module._parameters[key] = module._parameters.pop(key)
        for weights, state in (each for optimiser in self.subject.optimisers for each in optimiser.state.items()):
            for key, moment in state.items():
                if torch.is_tensor(moment) and moment.shape == weights.shape and moment.stride() != weights.stride():
                    state[key] = torch.empty_like(weights, dtype=moment.dtype).copy_(moment)

    def make(self) -> None:
        self._convert(self.settings["format"])

    def undo(self) -> None:
        self._convert("contiguous_format")
