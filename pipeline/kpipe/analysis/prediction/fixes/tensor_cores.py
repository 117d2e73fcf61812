"""Proposes TF32 for matrix products that run in plain fp32."""

from kpipe.analysis.prediction import changes
from kpipe.analysis.prediction.fixes import Proposal, kernel_rows, named, weightiest
from kpipe.analysis.prediction.step import Case, Step, Timeline
from kpipe.analysis.roofline.datasheets import architecture_peaks
from kpipe.core.database import Row

FLOOR_NS = 5000  # a product takes this long however small it is
_OF_PEAK_RATIO = (0.35, 0.7, 0.9)  # small products gain far less than the peaks promise
_has_plain_name = named(r"(?i)^(?!.*(tensorop|tf32)).*((^|[^a-z0-9])sgemm|simt_sgemm|f32f32_f32f32.*ffma)")


def is_plain_product(row: Row) -> bool:
    """Say whether a row is a library's fp32 matrix product that leaves the tensor cores idle."""
    return bool(row["category"] == "gemm" and row["is_library"] and _has_plain_name(row))


def gains(timeline: Timeline, pipe: str) -> tuple[float, float, float] | None:
    """Return how much faster such a product is on a pipe of the tensor cores, or None if the GPU lacks it."""
    peaks = architecture_peaks(timeline.gpu["compute_capability"], 1, 1, timeline.gpu["name"])
    if pipe not in peaks:
        return None
    worst, likely, best = (max(1, share * peaks[pipe] / peaks["fp32"]) for share in _OF_PEAK_RATIO)
    return worst, likely, best


def propose(step: Step) -> Proposal | None:
    """Propose it if the GPU has TF32."""
    products, factors = list(filter(is_plain_product, kernel_rows(step.slowest))), gains(step.slowest, "tensor_tf32")
    if not products or not factors:
        return None

    def change(timeline: Timeline, case: Case) -> None:
        if "mixed_precision" not in timeline.made:
            changes.scale_kernels(timeline, lambda row: factors[case] if is_plain_product(row) else 1, FLOOR_NS, True)

    return Proposal(
        "Let fp32 matrix products use the tensor cores",
        'Call torch.set_float32_matmul_precision("high"), or give cuBLAS CUBLAS_TF32_TENSOR_OP_MATH. '
        "Products then keep 10 bits of mantissa.",
        change,
        kernel_id=weightiest(products, "kernel_id"),
        method="assumed_rate",
    )
