"""Proposes TF32 for matrix products that run in plain fp32."""

import numpy as np

from kpipe.analysis.attribution.classifier import KernelClass
from kpipe.analysis.prediction import changes, needs
from kpipe.analysis.prediction.fixes import Proposal, is_convnet
from kpipe.analysis.prediction.step import Step
from kpipe.analysis.prediction.timeline import Case, Timeline
from kpipe.analysis.roofline.datasheets import architecture_peaks
from kpipe.instrument.in_pytorch.tuning.change import LiveChange, Offer

NEEDS = [needs.pipe("tensor_tf32", "TF32, which came with Ampere")]
_HOW = {
    "pytorch": 'Call torch.set_float32_matmul_precision("high").',
    "jax": 'Call jax.config.update("jax_default_matmul_precision", "tensorfloat32"), and drop precision="highest".',
    "cupy": "Set CUPY_TF32=1 in the environment.",
    "cuda": "Call cublasSetMathMode(handle, CUBLAS_TF32_TENSOR_OP_MATH).",
}
FLOOR_NS = 5000  # a product takes this long however small it is
_OF_PEAK_RATIO = (0.35, 0.7, 0.9)  # small products gain far less than the peaks promise


def is_plain_product(kernel: KernelClass) -> bool:
    """Say whether a kernel is a library's fp32 product of matrices that leaves the tensor cores idle."""
    is_plain = "plain_product" in kernel.traits and "by_vector" not in kernel.traits
    return is_plain and kernel.category == "gemm" and kernel.precision == "fp32" and bool(kernel.library)


def gains(timeline: Timeline, pipe: str) -> tuple[float, float, float] | None:
    """Return how much faster such a product is on a pipe of the tensor cores, or None if the GPU lacks it."""
    peaks = architecture_peaks(timeline.gpu["compute_capability"], 1, 1, timeline.gpu["name"])
    if pipe not in peaks:
        return None
    worst, likely, best = (max(1, share * peaks[pipe] / peaks["fp32"]) for share in _OF_PEAK_RATIO)
    return worst, likely, best


def propose(step: Step) -> Proposal | None:
    """Propose it unless other products show that TF32 is allowed already. cuDNN's have a switch of their own."""
    traced = step.slowest.traced
    products = traced.kernels(is_plain_product) & (traced["own_ns"] > FLOOR_NS)
    factors = gains(step.slowest, "tensor_tf32")
    is_allowed = (traced.of_class("category", "gemm") & traced.of_class("precision", "tf32")).any()
    may_be_cudnns = is_convnet(traced) or traced.with_trait("cudnn_recurrent").any()
    if not products.any() or not factors or (is_allowed and not may_be_cudnns):
        return None

    def change(timeline: Timeline, case: Case) -> None:
        if "mixed_precision" not in timeline.made:
            factor = np.where(timeline.traced.kernels(is_plain_product), factors[case], 1)
            changes.scale_kernels(timeline, factor, FLOOR_NS, is_same_work=True, bytes_left=1)

    return Proposal(
        "Let fp32 matrix products use the tensor cores",
        f"{_HOW[step.framework]} Products then keep 10 bits of mantissa.",
        change,
        kernel_id=traced.weightiest(products, "kernel_id"),
        method="assumed_rate",
    )


class Tf32(LiveChange):
    """Lets fp32 matrix products run in TF32."""

    lowers_precision = True

    def offers(self) -> list[Offer]:
        import torch

        subject = self.subject
        has_tf32 = subject.device.type == "cuda" and torch.cuda.get_device_capability(subject.device) >= (8, 0)
        if (
            not has_tf32
            or subject.allows_tf32(torch.backends.cuda.matmul)
            or not any(m.is_fp32 for m in subject.used_models)
        ):
            return []
        line = subject.first_line('torch.set_float32_matmul_precision("high")')
        in_trainer = subject.framework == "transformers"
        return [Offer("TF32 matrix products", [subject.trainer_setting("tf32=True") if in_trainer else line])]

    def make(self) -> None:
        import torch

        torch.set_float32_matmul_precision("high")

    def undo(self) -> None:
        import torch

        torch.set_float32_matmul_precision("highest")
