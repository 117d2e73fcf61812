"""Each card's roofs, from what the reports say of the card and never from its name."""

import statistics
from typing import Any

from kpipe.models.counters import Metrics, read_metrics
from kpipe.models.workspace import Workspace, model

_COLUMNS = "fp64 fp32 fp16 tensor_fp64 tensor_tf32 tensor_fp16 tensor_bf16 tensor_fp8 tensor_int8 tensor_fp4".split()  # noqa: SIM905
# Dense FLOPs a cycle of one SM, by compute capability, for reports that do not hold the peaks. 0: none, or unknown.
# Where cards of one capability differ, this is the faster (GeForce halves tensor rates with fp32 accumulation).
_PER_SM = {
    "6.0": (64, 128, 256, 0, 0, 0, 0, 0, 0, 0),
    "6.1": (8, 256, 4, 0, 0, 0, 0, 0, 0, 0),
    "7.0": (64, 128, 256, 0, 0, 1024, 0, 0, 0, 0),
    "7.2": (4, 128, 256, 0, 0, 1024, 0, 0, 2048, 0),
    "7.5": (4, 128, 256, 0, 0, 1024, 0, 0, 2048, 0),
    "8.0": (64, 128, 512, 128, 1024, 2048, 2048, 0, 4096, 0),
    "8.6": (4, 256, 256, 0, 512, 1024, 1024, 0, 2048, 0),
    "8.7": (4, 256, 512, 0, 1024, 2048, 2048, 0, 4096, 0),
    "8.9": (4, 256, 256, 0, 512, 1024, 1024, 2048, 2048, 0),
    "9.0": (128, 256, 512, 256, 2048, 4096, 4096, 8192, 8192, 0),
    "10.0": (128, 256, 0, 128, 4096, 8192, 8192, 16384, 16384, 32768),
    "12.0": (4, 256, 256, 0, 512, 1024, 1024, 2048, 2048, 4096),
}
ROOFS = ["dram", *_COLUMNS]
ISSUES_PER_SM = 4  # warp instructions a cycle


def architecture_peaks(capability: str | None, sm_count: int | None, clock_hz: float | None) -> dict[str, float]:
    if capability not in _PER_SM or not sm_count or not clock_hz:
        return {}
    return {pipe: rate * sm_count * clock_hz for pipe, rate in zip(_COLUMNS, _PER_SM[capability], strict=True) if rate}


def calibration_for(card: dict[str, Any], calibrations: list[dict[str, Any]]) -> dict[str, Any] | None:
    """The calibration of this model of card. The SM count tells a MIG slice from the whole."""
    same = (
        each for each in calibrations if each["name"] == card["name"] and card["sm_count"] in (None, each["sm_count"])
    )
    return next(same, None)


def _roofs(card: dict[str, Any], profiles: list[Metrics]) -> tuple[dict[str, tuple[float, str]], float | None]:
    """{roof: (peak, source)}, and the clock that they assume."""
    clocks = [metrics.clock_hz for metrics in profiles if metrics.clock_hz]
    clock = card["max_clock_hz"] or max(clocks, default=None)
    known = architecture_peaks(card["compute_capability"], card["sm_count"], clock)
    roofs = {pipe: (peak, "architecture") for pipe, peak in known.items()}
    has_sparsity = float(card["compute_capability"] or 8) >= 8
    per_cycle: dict[str, float] = {}
    for metrics in profiles:
        for pipe, rate in metrics.peaks_per_cycle(has_sparsity).items():
            per_cycle[pipe] = max(per_cycle.get(pipe, 0), rate)
    if clock:
        roofs |= {pipe: (rate * clock, "report") for pipe, rate in per_cycle.items()}
        if card["sm_count"]:
            roofs["issue"] = ISSUES_PER_SM * card["sm_count"] * clock, "architecture"
    measured = [peak for metrics in profiles if (peak := metrics.dram_peak())]
    if bandwidth := card["dram_bytes_per_s"] or (measured and statistics.median(measured)):
        roofs["dram"] = bandwidth, "report"
    return roofs, clock


@model(needs="_cards _profiled _counters", makes="_ceilings")
def find_ceilings(space: Workspace) -> None:
    metrics = read_metrics(space)
    cards = space.records("FROM _cards")
    profiled_on = space.rows("SELECT profile_id, gpu FROM _profiled WHERE gpu IS NOT NULL")
    rows = []
    for card in cards:
        twins = {c["gpu"] for c in cards if all(c[k] == card[k] for k in ("name", "compute_capability", "sm_count"))}
        roofs, clock = _roofs(card, [metrics[profile] for profile, gpu in profiled_on if gpu in twins])
        roofs |= {roof: (peak, "override") for roof, peak in space.options.peaks.items()}
        attainable = (calibration_for(card, space.options.calibrations) or {}).get("attainable", {})
        for roof in dict.fromkeys([*roofs, *attainable]):
            peak, source = roofs.get(roof, (None, None))
            at_clock = None if roof == "dram" or source == "override" else clock
            rows.append(
                {"gpu": card["gpu"], "roof": roof, "peak": peak, "source": source, "clock_hz": at_clock}
                | {"attainable": attainable.get(roof)}
            )
    space.put_records("_ceilings", rows, gpu=int, roof=str, peak=float, source=str, clock_hz=float, attainable=float)
