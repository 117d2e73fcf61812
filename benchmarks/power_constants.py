"""Derives analysis/energy/library_power.json from captures with a replay: `python benchmarks/power_constants.py RUN…`.

All fits are least squares, weighted by time so that each run counts alike. The errors, which set the intervals, are
those of each run when the constants are fitted to the others.
"""

import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from scipy.optimize import nnls

import kpipe
from kpipe.analysis.attribution.classifier import classify
from kpipe.analysis.energy import library_power, power_model
from kpipe.facts.model import GpuInfo
from replayed_runs import COUNTERS, REPLAY, SHAPES, analysed, has

# One row for each kernel and amount of work in the steady steps, with the power that the replay gave it.
LAUNCHES = """
SELECT k.name, category, grid_x::DOUBLE * grid_y * grid_z AS blocks, block_x * block_y * block_z AS threads,
    avg(l.duration_ns) AS duration_ns, sum(l.duration_ns) / any_value(steps * step_busy_ns) AS weight,
    (1e9 * sum(l.energy_j) / sum(l.duration_ns) - any_value(idle_power_w)) / any_value(power_limit_w) AS above,
    r.* EXCLUDE (work_id)
FROM (FROM launches WHERE step_id IN (SELECT step_id FROM steps WHERE steady)) l
    JOIN (SELECT kernel_id, name, category FROM kernels) k USING (kernel_id)
    JOIN (SELECT kernel_id FROM energy WHERE method = 'replayed') USING (kernel_id)
    JOIN (SELECT gpu, steps, step_busy_ns, idle_power_w, power_limit_w FROM summary) USING (gpu)
    LEFT JOIN (
        SELECT work_id, sol_mem_ns / duration_ns AS dram_use, sol_math_ns / duration_ns AS math_use, issue_use, pipe,
            bytes_per_s, 1e9 * l2_bytes / duration_ns AS l2_per_s, 1e9 * l1_bytes / duration_ns AS l1_per_s
        FROM roofline
    ) r USING (work_id)
GROUP BY ALL
"""
LEAST_WEIGHT = 0.05  # a kind with less than this of one run's time gets no constant of its own
Columns = dict[str, np.ndarray]
Fit = Callable[[Columns, np.ndarray], tuple[Any, np.ndarray]]  # gives constants from some rows, and estimates for all


def by_calibration(run: kpipe.Run, rows: list[dict[str, Any]]) -> list[float]:
    """Return what the calibrated counter model gives each row, as a share of the power limit."""
    name, sm_count, limit_w = run.sql(
        "SELECT g.name, sm_count, power_limit_w FROM gpus g JOIN summary USING (gpu)"
    ).row(0)
    model = power_model.model_for(GpuInfo(name=name, sm_count=sm_count), [], limit_w)
    peaks = dict(run.sql("SELECT roof, peak_per_s FROM ceilings").rows())

    def watts(row: dict[str, Any]) -> float:
        if row["issue_use"] is None:
            return np.nan
        work = {"dram": row["bytes_per_s"], "l2": row["l2_per_s"], "l1": row["l1_per_s"]}
        uses = {"issue": row["issue_use"]} | ({row["pipe"]: row["math_use"]} if row["pipe"] else {})
        return model.joules(work | {roof: use * peaks[roof] for roof, use in uses.items()}, peaks)

    return [watts(row) / limit_w for row in rows]


def launches(folder: Path, more: str) -> Columns:
    """Return the columns that the fits need, for one run with its shapes or with its counters."""
    with analysed(folder, REPLAY, more) as run:
        rows = [row for row in run.sql(LAUNCHES).to_dicts() if classify(row["name"]).library]
        sm_count, calibrated = run.sql("SELECT sm_count FROM gpus").item(), by_calibration(run, rows)
    numbers = "blocks", "threads", "duration_ns", "weight", "above", "dram_use", "math_use"
    found = {name: np.array([row[name] for row in rows], float) for name in numbers}
    classes = [classify(row["name"]) for row in rows]
    kind = np.array([library_power.kind_of(each.category, each.layout, each.traits) or "other" for each in classes])
    blocks, duration_ns, is_product = found["blocks"], found["duration_ns"], np.isin(kind, library_power.PRODUCTS)
    return found | {
        "run": np.full(len(rows), str(folder)),
        "kind": kind,
        "is_tensor": np.array(["tensor" in (row["pipe"] or "") for row in rows]),
        "fullness": library_power.fullness(is_product, blocks, found["threads"], duration_ns, sm_count),
        "awake": library_power.awake(blocks, duration_ns, sm_count),
        "calibrated": np.array(calibrated),
    }


def factors(data: Columns, features: list[np.ndarray], used: np.ndarray) -> list[float]:
    """Return the non-negative factors with which the features best give the power."""
    root = np.sqrt(data["weight"][used])
    found, _ = nnls(np.column_stack(features)[used] * root[:, None], data["above"][used] * root)
    return [round(float(each), 3) for each in found]


def fit_kinds(data: Columns, used: np.ndarray) -> tuple[dict[str, float], np.ndarray]:
    """Fit each kind's full power."""
    rows_of = {str(kind): used & (data["kind"] == kind) for kind in sorted(set(data["kind"]))}
    rows_of = {kind: own for kind, own in rows_of.items() if data["weight"][own].sum() > LEAST_WEIGHT}
    rows_of["other"] = used & ~np.isin(data["kind"], library_power.PRODUCTS)
    shares = {kind: factors(data, [data["fullness"]], own)[0] for kind, own in rows_of.items()}
    return shares, data["fullness"] * np.array([shares.get(kind, shares["other"]) for kind in data["kind"]])


def fit_shapes(data: Columns, used: np.ndarray) -> tuple[list[list[float]], np.ndarray]:
    """Fit the factors for matrix products, and those for kernels off the tensor cores."""
    features = [fit_kinds(data, used)[1], data["dram_use"], np.nan_to_num(data["math_use"]) * data["is_tensor"]]
    found, estimate, has_shapes = [], features[0].copy(), ~np.isnan(data["dram_use"])
    for own in data["is_tensor"] & np.isin(data["kind"], library_power.GEMMS), ~data["is_tensor"]:
        found.append(factors(data, features, used & own & has_shapes))
        estimate = np.where(own & has_shapes, np.dot(found[-1], features), estimate)
    return found, estimate


def fit_counters(data: Columns, used: np.ndarray) -> tuple[list[float], np.ndarray]:
    """Fit the correction of the calibrated model."""
    features = [data["calibrated"], data["awake"]]
    found = factors(data, features, used & ~np.isnan(data["calibrated"]))
    return found, np.dot(found, features)


def fitted(fit: Fit, runs: list[Columns]) -> tuple[Any, float]:
    """Return a fit's constants, and the relative error whose interval would hold for nine tenths of the time."""
    data = {name: np.concatenate([run[name] for run in runs]) for name in runs[0]}
    unseen = np.empty(len(data["run"]))
    for own in (data["run"] == name for name in set(data["run"])):
        unseen[own] = fit(data, ~own)[1][own]
    known = ~np.isnan(unseen)
    misses, weight = np.abs(data["above"] / unseen.clip(0.02) - 1)[known], (data["weight"] * data["fullness"])[known]
    order = np.argsort(misses)
    ninth_tenth = misses[order][np.searchsorted(np.cumsum(weight[order]), 0.9 * weight.sum())]
    return fit(data, np.ones(len(known), bool))[0], round(float(ninth_tenth / 1.645), 3)


if __name__ == "__main__":
    folders = [Path(each) for each in sys.argv[1:]]
    with_shapes = [launches(folder, SHAPES) for folder in folders]
    kinds, kind_error = fitted(fit_kinds, with_shapes)
    (of_gemm, of_stream), shapes_error = fitted(fit_shapes, with_shapes)
    counters, counters_error = fitted(
        fit_counters, [launches(each, COUNTERS) for each in folders if has(each, COUNTERS)]
    )
    constants = library_power.Fitted(
        kinds=kinds,
        kind_error=kind_error,
        shapes_of_gemm=of_gemm,
        shapes_of_stream=of_stream,
        shapes_error=min(shapes_error, kind_error),  # shapes only refine the estimate by kind
        counters=counters,
        counters_error=counters_error,
    )
    library_power.CONSTANTS.write_text(json.dumps(constants, indent=1) + "\n")
    print(constants)
