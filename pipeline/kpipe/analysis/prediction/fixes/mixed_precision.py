"""Proposes autocast for a PyTorch step whose products are in fp32 or TF32.

Products get faster, and so does whatever streams over their results. Each product also gains casts of its inputs.
"""

from kpipe.analysis.prediction import changes
from kpipe.analysis.prediction.fixes import Proposal, is_pytorchs, kernel_rows, named, tensor_cores, time_ns, weightiest
from kpipe.analysis.prediction.step import Case, Step, Timeline
from kpipe.analysis.roofline.operator_work import dtype_in_name
from kpipe.core.database import Row

_PRODUCTS = ("gemm", "convolution", "attention")
_NARROW = ("bf16", "fp16", "fp8", "int8")
_is_pooling = named(r"pool")
_is_nchw_batch_norm = named(r"\bbn_(fw_tr|bw)_1C11")

# How much faster each kind of kernel gets, at worst, likely and at best.
_TF32_PRODUCT = (1.6, 2.0, 2.6)
_ATTENTION = (2.5, 6, 9)  # FlashAttention takes over, which has no fp32
_STREAMING_IN_CONVNET = (1.4, 1.9, 2.0)
_STREAMING_ELSEWHERE = (0.7, 1.2, 1.7)  # residuals, norms and softmax stay in fp32
_LAYOUT = (1.1, 1.35, 2.0)
_NCHW_BATCH_NORM = (0.72, 0.8, 1.2)  # in bf16 PyTorch's own kernel stands in for cuDNN's, and is slower
_CASTS_OVER_PRODUCT = (0.7, 0.3, 0.15)  # of a matrix product's new time
_HOST_WORK = (1.5, 1.12, 1)  # the casts are launches too


def _is_fp32_product(row: Row) -> bool:
    return row["category"] in _PRODUCTS and dtype_in_name(row["name"]) in ("fp32", "tf32")


def _change(timeline: Timeline, case: Case) -> None:
    products = [row for row in kernel_rows(timeline) if row["category"] in _PRODUCTS]
    is_convnet = time_ns(row for row in products if row["category"] == "convolution") > time_ns(products) / 4
    plain_gains = tensor_cores.gains(timeline, "tensor_fp16") or (1, 1, 1)
    casts = 1 if is_convnet else 1 + _CASTS_OVER_PRODUCT[case]

    def factor(row: Row) -> float:
        if row["category"] == "attention":
            return _ATTENTION[case] if _is_fp32_product(row) else 1
        if row["category"] in _PRODUCTS:
            if tensor_cores.is_plain_product(row):
                return plain_gains[case] / casts
            return _TF32_PRODUCT[case] / casts if dtype_in_name(row["name"]) == "tf32" else 1
        if _is_nchw_batch_norm(row):
            return _NCHW_BATCH_NORM[case]
        if row["category"] == "copy":
            return _LAYOUT[case] if is_convnet else 1
        if row["category"] in ("elementwise", "reduction") and row["is_library"] and not _is_pooling(row):
            return (_STREAMING_IN_CONVNET if is_convnet else _STREAMING_ELSEWHERE)[case]
        return 1

    changes.scale_kernels(timeline, factor, tensor_cores.FLOOR_NS)
    changes.scale_dispatch(timeline, _HOST_WORK[case])
    timeline.made.add("mixed_precision")


def propose(step: Step) -> Proposal | None:
    """Propose it if the GPU has tensor cores, and next to none of the step's products are in half precision."""
    kernels = kernel_rows(step.slowest)
    in_fp32 = list(filter(_is_fp32_product, kernels))
    in_half = [row for row in kernels if row["category"] in _PRODUCTS and dtype_in_name(row["name"]) in _NARROW]
    if time_ns(in_fp32) <= 10 * time_ns(in_half) or not any(map(is_pytorchs, kernels)):
        return None
    if not tensor_cores.gains(step.slowest, "tensor_fp16"):
        return None
    has_bf16 = tensor_cores.gains(step.slowest, "tensor_bf16")
    dtype = "torch.bfloat16)" if has_bf16 else "torch.float16), with a GradScaler for training"
    return Proposal(
        "Run the model in mixed precision",
        f'Put the forward pass and the loss inside torch.autocast("cuda", {dtype}. Check that the results still hold.',
        _change,
        kernel_id=weightiest(in_fp32, "kernel_id"),
        method="assumed_rate",
    )
