"""Turns the calibration workload's timings and a power log into ceilings, a power model and a sensor response."""

from dataclasses import asdict
from typing import Any

import numpy as np

from kpipe.models import ceilings, power_model
from kpipe.models.exposure import Cells, estimate_response
from kpipe.models.sensor import MS, Series
from kpipe.models.timeline import SharedClock

# cuBLAS does not say what its products move. These are ncu's figures for them on Hopper, for each unit of tensor use.
_BESIDE_TENSOR = {"dram": 0.27, "l2": 0.95, "issue": 0.17}
# These chips' L2 has two halves, and DRAM traffic for the far half passes through both.
_SPLIT_L2 = {"8.0": 1.5, "9.0": 1.5, "10.0": 1.5}


def _mean_power(series: Series, bursts: list[list[int]], origin: int) -> tuple[float, float]:
    """The mean watts while these bursts went on, and the share of that time in which they ran."""
    start, end = (np.array(bursts)[:, :2] - origin).T
    settled = start[0] + max(series.response.reach_ns, 0.1 * (end[-1] - start[0]))
    duty = (end.clip(settled) - start.clip(settled)).sum() / (end[-1] - settled)
    return series.integral(settled, end[-1]) * 1e9 / (end[-1] - settled), float(duty)


def _fit_power(report: dict[str, Any], peaks: dict[str, float], series: Series, origin: int) -> dict[str, Any]:
    from scipy.optimize import nnls

    idle_w, _ = _mean_power(series, report["loads"][0]["bursts"], origin)
    uses, watts, measured = [], [], {}
    for load in (load for load in report["loads"][1:] if load["bursts"]):
        mean_w, duty = _mean_power(series, load["bursts"], origin)
        measured[load["name"]] = round(idle_w + (mean_w - idle_w) / duty, 1)
        work = {"dram": 0, "l2": 0, "l1": 0, "issue": 0} | load["work"]
        work["l2"] *= _SPLIT_L2.get(report["compute_capability"], 1) if work["dram"] else 1
        # ncu shows these two to move much more, for their tensor use, than _BESIDE_TENSOR allows for.
        if load["name"] not in ("tensor_fp64", "tensor_int8") and (busy := power_model.busy_seconds(work, peaks)):
            bursts = np.array(load["bursts"])
            use = dict(
                zip(
                    power_model.FEATURES,
                    np.array(busy) * 1e9 * bursts[:, 2].sum() / (bursts[:, 1] - bursts[:, 0]).sum(),
                    strict=True,
                )
            )
            uses.append([value + _BESIDE_TENSOR.get(feature, 0) * use["tensor"] for feature, value in use.items()])
            watts.append(measured[load["name"]] - idle_w)
    fitted = dict(zip(power_model.FEATURES, nnls(np.array(uses), np.array(watts))[0].round(1).tolist(), strict=True))
    result: dict[str, Any] = {"idle_w": round(idle_w, 1), "load_power_w": measured}
    return result | {"power": fitted} if np.array(uses).any(axis=0).all() else result


def _fit_sensor(bursts: list[list[int]], series: Series, origin: int) -> dict[str, Any]:
    start, end = (np.array(bursts)[:, :2] - origin).T
    cells = Cells.of(start, end, SharedClock(start, end), np.zeros(len(start), np.int32), MS)
    found = estimate_response(cells, series, (series.time > start[0] + 100 * MS) & (series.time < end[-1]))
    return {"sensor": {name: round(ns, -4) for name, ns in asdict(found).items()}} if found else {}


def fit(report: dict[str, Any], series: Series | None, origin: int, limit_w: float | None) -> dict[str, Any]:
    """`report` is what kernels/calibration.py printed; the series' times count from the unix time `origin`."""
    attainable: dict[str, float] = {}
    for load in report["loads"]:
        for roof, amount in load["work"].items():
            if load["name"].startswith(roof):  # a load is named after the roof that it is meant to reach
                attainable[roof] = max(attainable.get(roof, 0), amount / load["seconds"])
    clock, sms = report["max_clock_hz"], report["sm_count"]
    peaks = ceilings.architecture_peaks(report["compute_capability"], sms, clock)
    peaks |= {"dram": report["dram_bytes_per_s"], "issue": ceilings.ISSUES_PER_SM * sms * clock}
    calibration = {key: report[key] for key in ("name", "compute_capability", "sm_count", "max_clock_hz", "skipped")}
    calibration |= {
        "power_limit_w": limit_w,
        "peaks": peaks,
        "attainable": {k: float(f"{v:.4g}") for k, v in attainable.items()},
    }
    if series and series.signal != "average_power_w":
        calibration |= _fit_power(report, attainable | peaks, series, origin)
    if series and series.is_buffer:
        calibration |= _fit_sensor(report["sensor_bursts"], series, origin)
    return calibration
