"""Turns the calibration workload's timings and a power log into attainable rates, a power model and a sensor response.

Each load keeps one part of the GPU busy, with work that is known on paper. Its power above idle is measured, and
non-negative least squares then gives the watts of each part at full use.
"""

from dataclasses import asdict
from typing import TypedDict

import numpy as np

from kpipe.analysis.energy import power_model
from kpipe.analysis.energy.constants import MS
from kpipe.analysis.energy.exposure import Cells
from kpipe.analysis.energy.response_search import estimate_response
from kpipe.analysis.energy.sensor import Series
from kpipe.analysis.roofline import ceilings
from kpipe.analysis.roofline.datasheets import architecture_peaks
from kpipe.analysis.timeline.occupancy import SharedClock
from kpipe.core.options import Calibration

# cuBLAS does not say what its products move. These are ncu's figures for them on Hopper, for each unit of tensor use.
_BESIDE_TENSOR = {"dram": 0.27, "l2": 0.95, "issue": 0.17}
_LEFT_OUT = {"tensor_fp64", "tensor_int8"}  # ncu shows these loads to move much more than that
# These chips' L2 has two halves, and DRAM traffic for the far half passes through both.
_SPLIT_L2 = {"8.0": 1.5, "9.0": 1.5, "10.0": 1.5}
_SETTLING_SHARE = 0.1  # of a load's time, which is left out while its power rises
_SENSOR_SETTLING_NS = 100 * MS

Bursts = list[list[int]]  # for each: its start and end in unix nanoseconds, and its number of launches


class LoadReport(TypedDict):
    """One load. It is named after the roof that it is meant to reach."""

    name: str
    work: dict[str, float]  # of one launch, by roof
    seconds: float  # of one launch, at best
    bursts: Bursts


class WorkloadReport(TypedDict):
    """What kernels/calibration.py prints. Its first load leaves the GPU idle."""

    name: str
    compute_capability: str
    sm_count: int
    max_clock_hz: float
    dram_bytes_per_s: float
    loads: list[LoadReport]
    sensor_bursts: Bursts
    skipped: dict[str, str]


def _mean_power(series: Series, bursts: Bursts, origin_ns: int) -> tuple[float, float]:
    """Return the mean watts while these bursts went on, and the share of that time in which they ran."""
    start, end = (np.array(bursts)[:, :2] - origin_ns).T
    settled = start[0] + max(series.response.reach_ns, _SETTLING_SHARE * (end[-1] - start[0]))
    duty = (end.clip(settled) - start.clip(settled)).sum() / (end[-1] - settled)
    return series.integral(settled, end[-1]) * 1e9 / (end[-1] - settled), float(duty)


def _utilisation(load: LoadReport, capability: str, peaks: dict[str, float]) -> list[float] | None:
    """Return how busy a load keeps each of the model's features, or None if it is not fit to learn from."""
    work = {"dram": 0.0, "l2": 0.0, "l1": 0.0, "issue": 0.0} | load["work"]
    if work["dram"]:
        work["l2"] *= _SPLIT_L2.get(capability, 1)
    busy_s = power_model.busy_seconds(work, peaks)
    if load["name"] in _LEFT_OUT or not busy_s:
        return None
    start, end, launches = np.array(load["bursts"]).T
    launches_per_s = 1e9 * launches.sum() / (end - start).sum()
    use = {feature: seconds * launches_per_s for feature, seconds in zip(power_model.FEATURES, busy_s, strict=True)}
    return [share + _BESIDE_TENSOR.get(feature, 0) * use["tensor"] for feature, share in use.items()]


def _add_power(calibration: Calibration, report: WorkloadReport, series: Series, origin_ns: int) -> None:
    from scipy.optimize import nnls  # it takes a second to import

    idle, *loads = report["loads"]
    idle_w, _ = _mean_power(series, idle["bursts"], origin_ns)
    uses, above_idle_w, load_power_w = [], [], {}
    for load in loads:
        if not load["bursts"]:
            continue
        mean_w, duty = _mean_power(series, load["bursts"], origin_ns)
        load_power_w[load["name"]] = round(idle_w + (mean_w - idle_w) / duty, 1)
        use = _utilisation(load, report["compute_capability"], calibration["attainable"] | calibration["peaks"])
        if use:
            uses.append(use)
            above_idle_w.append(load_power_w[load["name"]] - idle_w)
    calibration["idle_w"], calibration["load_power_w"] = round(idle_w, 1), load_power_w
    if uses and np.array(uses).any(axis=0).all():  # each feature was loaded
        watts, _ = nnls(np.array(uses), np.array(above_idle_w))
        calibration["power"] = dict(zip(power_model.FEATURES, watts.round(1).tolist(), strict=True))


def _add_sensor(calibration: Calibration, bursts: Bursts, series: Series, origin_ns: int) -> None:
    start, end = (np.array(bursts)[:, :2] - origin_ns).T
    cells = Cells.of(start, end, SharedClock(start, end), np.zeros(len(start), np.int32), MS)
    response = estimate_response(
        cells, series, (series.time > start[0] + _SENSOR_SETTLING_NS) & (series.time < end[-1])
    )
    if response:
        calibration["sensor"] = {name: round(ns, -4) for name, ns in asdict(response).items()}


def fit(report: WorkloadReport, series: Series | None, origin_ns: int, limit_w: float | None) -> Calibration:
    """Return the calibration. The times of `series` count from the unix time `origin_ns`."""
    attainable: dict[str, float] = {}
    for load in report["loads"]:
        for roof, amount in load["work"].items():
            if load["name"].startswith(roof):
                attainable[roof] = max(attainable.get(roof, 0), amount / load["seconds"])
    clock_hz, sm_count = report["max_clock_hz"], report["sm_count"]
    peaks = architecture_peaks(report["compute_capability"], sm_count, clock_hz, report["name"])
    peaks |= {"dram": report["dram_bytes_per_s"], "issue": ceilings.ISSUES_PER_SM * sm_count * clock_hz}
    calibration = Calibration(
        name=report["name"],
        compute_capability=report["compute_capability"],
        sm_count=sm_count,
        max_clock_hz=clock_hz,
        skipped=report["skipped"],
        power_limit_w=limit_w,
        peaks=peaks,
        attainable={roof: float(f"{rate:.4g}") for roof, rate in attainable.items()},
    )
    if series and series.signal != "average_power_w":
        _add_power(calibration, report, series, origin_ns)
    if series and series.is_buffer:
        _add_sensor(calibration, report["sensor_bursts"], series, origin_ns)
    return calibration
