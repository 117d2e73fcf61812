"""Finds each GPU's peak rates, which are the roofs of its roofline.

In rising order of trust, a peak comes from the datasheet of a GPU that the inputs only name, from the rate of one SM at
the GPU's compute capability, from ncu's report, and from the user's --peaks. All but DRAM's assume the GPU's highest
clock.
"""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace

from kpipe.analysis.merge.gpus import GPUS, RunGpu
from kpipe.analysis.merge.kernels import RESOLVED_PROFILES
from kpipe.analysis.roofline.datasheets import architecture_of, architecture_peaks, datasheet_of
from kpipe.analysis.roofline.ncu_metrics import METRICS_READ, Metrics, read_metrics
from kpipe.core.options import Calibration
from kpipe.engine.context import Context
from kpipe.engine.declarations import Table, node
from kpipe.facts.model import GpuInfo

_PIPES = [
    "fp64",
    "fp32",
    "fp16",
    *(f"tensor_{each}" for each in ("fp64", "tf32", "fp16", "bf16", "fp8", "int8", "fp4")),
]
ROOFS = ["dram", *_PIPES]
ISSUES_PER_SM = 4  # warp instructions a cycle: one for each of an SM's schedulers
_FIRST_WITH_SPARSITY = 8.0  # Ampere


@dataclass
class Ceiling:
    """One roof of one GPU. The public table `ceilings` explains the fields."""

    gpu: int
    roof: str
    peak: float | None = None
    source: str | None = None
    clock_hz: float | None = None
    attainable: float | None = None
    rated: float | None = None


CEILINGS = Table("_ceilings", Ceiling)


def calibration_for(gpu: GpuInfo, calibrations: Sequence[Calibration]) -> Calibration | None:
    """Return the first calibration of this model of GPU. The SM count tells a MIG slice from the whole."""
    for calibration in calibrations:
        if calibration["name"] == gpu.name and gpu.sm_count in (None, calibration["sm_count"]):
            return calibration
    return None


def _from_datasheet(gpu: RunGpu) -> list[Ceiling]:
    sheet = datasheet_of(gpu)
    if not sheet:
        return []
    clock_hz = sheet.clock_mhz and 1e6 * sheet.clock_mhz
    peaks = architecture_peaks(gpu.compute_capability, gpu.sm_count, clock_hz, gpu.name)
    rated = peaks | {pipe: 1e12 * rate for pipe, rate in sheet.teraflops.items()}
    on_pipes = [
        Ceiling(gpu.gpu, pipe, peaks.get(pipe, rate), "datasheet", clock_hz, rated=rate) for pipe, rate in rated.items()
    ]
    return [*on_pipes, Ceiling(gpu.gpu, "dram", 1e9 * sheet.dram_gb_per_s, "datasheet")]


def _peaks(gpu: RunGpu, profiles: Sequence[Metrics]) -> list[Ceiling]:
    """Return the peaks that the inputs give. A later one replaces an earlier one of the same roof."""
    clock_hz = gpu.max_clock_hz or max((metrics.clock_hz for metrics in profiles if metrics.clock_hz), default=None)
    by_architecture = architecture_peaks(gpu.compute_capability, gpu.sm_count, clock_hz, gpu.name)
    peaks = [Ceiling(gpu.gpu, pipe, peak, "architecture", clock_hz) for pipe, peak in by_architecture.items()]
    if clock_hz:
        has_sparsity = float(gpu.compute_capability or _FIRST_WITH_SPARSITY) >= _FIRST_WITH_SPARSITY
        per_cycle: dict[str, float] = {}
        for metrics in profiles:
            for pipe, rate in metrics.peaks_per_cycle(has_sparsity).items():
                per_cycle[pipe] = max(per_cycle.get(pipe, 0), rate)
        # Some sections count fp16 only for the older kind of instruction, which on Hopper reaches two thirds of the
        # peak.
        if "tensor_fp16" in per_cycle:
            per_cycle["tensor_fp16"] = max(per_cycle["tensor_fp16"], per_cycle.get("tensor_bf16", 0))
        peaks += [Ceiling(gpu.gpu, pipe, rate * clock_hz, "report", clock_hz) for pipe, rate in per_cycle.items()]
    if clock_hz and gpu.sm_count:
        peaks.append(Ceiling(gpu.gpu, "issue", ISSUES_PER_SM * gpu.sm_count * clock_hz, "architecture", clock_hz))
    implied = [peak for peak in (metrics.dram_peak() for metrics in profiles) if peak]
    architecture = architecture_of(gpu.compute_capability)
    if architecture and str(gpu.sm_count) in architecture.dram_gb_per_s:
        peaks.append(Ceiling(gpu.gpu, "dram", 1e9 * architecture.dram_gb_per_s[str(gpu.sm_count)], "datasheet"))
    elif gpu.dram_bytes_per_s or implied:
        peaks.append(Ceiling(gpu.gpu, "dram", gpu.dram_bytes_per_s or statistics.median(implied), "report"))
    return peaks


@node("peaks", reads=[GPUS, RESOLVED_PROFILES, *METRICS_READ], makes=[CEILINGS])
def find_ceilings(context: Context) -> None:
    """Give each GPU the peaks from any profile of its model, and the rates that `kpipe calibrate` reached."""
    gpus, metrics = context.read(GPUS), read_metrics(context)
    profiled_on = context.tuples(f"SELECT profile_id, gpu FROM {RESOLVED_PROFILES} WHERE gpu IS NOT NULL")
    rows: list[Ceiling] = []
    of_alike: dict[object, list[Ceiling]] = {}
    for gpu in gpus:
        alike = gpu.model, gpu.chip, gpu.max_clock_hz, gpu.dram_bytes_per_s, gpu.l2_bytes
        if alike not in of_alike:
            profiles = [metrics[profile] for profile, other in profiled_on if gpus[other].model == gpu.model]
            of_alike[alike] = [*_from_datasheet(gpu), *_peaks(gpu, profiles)]
        rated = {ceiling.roof: ceiling.rated for ceiling in of_alike[alike] if ceiling.rated}
        by_roof = {each.roof: replace(each, gpu=gpu.gpu, rated=rated.get(each.roof)) for each in of_alike[alike]}
        by_roof |= {roof: Ceiling(gpu.gpu, roof, peak, "override") for roof, peak in context.options.peaks.items()}
        calibration = calibration_for(gpu, context.options.calibrations)
        if calibration:
            for roof, rate in calibration.get("attainable", {}).items():
                by_roof.setdefault(roof, Ceiling(gpu.gpu, roof)).attainable = rate
        rows += by_roof.values()
    context.write(CEILINGS, rows)
