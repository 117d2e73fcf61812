"""Gathers each card's evidence for the energy fit, and stores what it finds."""

from dataclasses import replace
from typing import Any

import numpy as np

from kpipe import units
from kpipe.errors import Finding
from kpipe.models import energy_fit, energy_total, power_model
from kpipe.models.ceilings import calibration_for
from kpipe.models.pairs import both
from kpipe.models.sensor import Z90, Response, Series
from kpipe.models.timeline import by_card
from kpipe.models.workspace import NONE, Array, Workspace, model, numbered

_MAX_GROUPS = 400  # kernels beyond these, the least in time, share one unknown
_TRANSFER_ERROR = 0.3
_WHEN_FREE = "Capture when no other process uses the card (see nvidia-smi)."
# What has one unknown power: a kernel, a kind of transfer, or graphs. A transfer under a megabyte is mostly latency,
# so what the sensor saw of long ones says nothing about it.
_IDENTITY = "coalesce(kernel_id, -1 - kind - 4 * (hash(transfer, bytes < 1e6) >> 44)::BIGINT)"
# A transfer has no counters, but the bytes that it moves through DRAM are known.
_MOVED = f"coalesce(bytes * if(transfer = 'device_to_device', 2, 1), {NONE})::FLOAT"


def _work_joules(space: Workspace, gpu: int, power: power_model.PowerModel) -> tuple[Array, float]:
    """Joules above idle of each work, and of a byte through DRAM. NaN is unknown, as the last entry always is."""
    peaks = dict(space.rows(f"SELECT roof, peak FROM _ceilings WHERE gpu = {gpu} AND peak IS NOT NULL"))
    joules = np.full(space.count("_work") + 1, np.nan)
    for row in space.records(
        "SELECT *, (SELECT list((pipe, flops)) FROM _work_pipes p WHERE p.work_id = w.work_id) AS pipes FROM _work w"
        " WHERE source = 'counters' AND flops IS NOT NULL"
    ):
        columns = {"dram": "dram_bytes", "l2": "l2_bytes", "l1": "l1_bytes", "issue": "instructions"}
        work = {roof: row[column] for roof, column in columns.items() if row[column] is not None}
        joules[row["work_id"]] = power.joules(work | dict(row["pipes"] or []), peaks)
    return joules, power.joules({"dram": 1, "l1": 0, "issue": 0}, peaks)


def _activities(space: Workspace, mine: Array | slice) -> energy_fit.Activities:
    """`mine` picks the card's activities, in order of start."""
    _, identity = numbered(space.each.of(_IDENTITY, mine))
    time_ns = np.bincount(identity, space.each.of("share_ns", mine))
    rank = np.argsort(np.argsort(-time_ns, kind="stable")).clip(max=_MAX_GROUPS - 1)
    start, end, idle_before = (space.each.of(name, mine) for name in ("start_ns", "end_ns", "idle_before_ns"))
    group = rank.astype(np.int32)[identity]
    return energy_fit.Activities(start, end, np.bincount(rank, time_ns), idle_before, group, np.bincount(rank) > 1)


def _prior(
    space: Workspace, gpu: int, mine: Array | slice, work: energy_fit.Activities, power: power_model.PowerModel
) -> energy_fit.Prior:
    per_work, per_byte = _work_joules(space, gpu, power)
    share, moved, group = space.each.of("share_ns", mine), space.each.of(_MOVED, mine), work.group
    # Counters from a cold cache can claim more traffic than a short launch had time for.
    above_w = per_work.astype(np.float32)[space.each.of("work_id", mine).clip(max=len(per_work) - 1)]
    above_w = np.where(moved != NONE, moved * np.float32(per_byte), above_w)
    above_w = np.minimum(above_w * np.float32(1e9) / share.astype(np.float32).clip(1), np.float32(1.5 * power.limit_w))
    modelled_ns = np.bincount(group, share * ~np.isnan(above_w))
    mean_w = np.bincount(group, share * np.nan_to_num(above_w)) / np.maximum(modelled_ns, 1)
    mean_w[modelled_ns <= 0.5 * work.group_ns] = np.nan
    error = np.where(np.bincount(group[moved != NONE], minlength=len(mean_w)), _TRANSFER_ERROR, power.error)
    return energy_fit.Prior(above_w, mean_w, error, power.limit_w, power.idle_w)


def _not_alone(space: Workspace, gpu: int, start: int, end: int, traced: int) -> Finding | None:
    readings = f"FROM _readings WHERE gpu = {gpu} AND signal"
    if space.rows(f"SELECT 1 {readings} = 'mig_enabled' AND value > 0 LIMIT 1"):
        message = (
            "The card is split by MIG, and its sensor reads all slices together, so this slice's energy is unknown."
        )
        return Finding("card_shared", "error", message, "Measure on a whole card.", gpu)
    before, during = space.rows(
        f"SELECT arg_min(value, time_ns) FILTER (time_ns < 0), median(value) FILTER (time_ns BETWEEN {start} AND {end})"
        f" {readings} = 'compute_processes'"
    )[0]
    if others := max(before or 0, (during or 0) - traced):
        who = units.count(round(others + 0.4), "process")
        message = f"{who} outside the trace held the card, and the joules include whatever they did."
        return Finding("card_shared", "warning", message, _WHEN_FREE, gpu)
    return None


def _log_alone(space: Workspace, every: list[Series], gpu: int) -> dict[str, Any]:
    """With no trace, the span is the log's."""
    first, last = min(series.time[0] for series in every), max(series.time[-1] for series in every)
    if space.options.start_ns is not None:
        first = max(first, space.options.start_ns)
    if space.options.end_ns is not None:
        last = min(last, space.options.end_ns)

    def unseen(series: Series) -> float:
        seen = np.diff(np.clip(series.time, first, last))[~series.holes].sum()
        return float(1 - seen / max(last - first, 1))

    best = min(every, key=lambda series: max(0.02, unseen(series)))
    row = {"start_ns": round(first), "end_ns": round(max(first, last)), "source": best.signal}
    if unseen(best) > 0.1:
        message = (
            f"The power log has no readings for {units.percent(unseen(best))} of its span, so its energy is unknown."
        )
        space.findings.append(
            Finding("power_gap", "warning", message, "Pick a whole part with --start and --end.", gpu)
        )
        return row
    joules = best.integral(first, last)
    error = np.hypot(0.01 + unseen(best) / 2, 0.3 * best.period_ns / (last - first))
    return row | {"energy_j": joules, "margin": Z90 * float(error)}


def _fit_card(space: Workspace, card: dict[str, Any], every: list[Series], ids: Array | slice | None) -> dict[str, Any]:
    gpu = card["gpu"]
    start, end, opened, closed, traced = space.rows(
        "SELECT min(start_ns), max(end_ns), min(recorded_from_ns), max(recorded_to_ns), count(*)"
        f" FROM _working JOIN _processes USING (process) WHERE gpu = {gpu}"
    )[0]
    if ids is None:
        return _log_alone(space, every, gpu)
    calibrated = (calibration_for(card, space.options.calibrations) or {}).get("sensor")
    if calibrated:
        every = [replace(s, response=Response(**calibrated)) if s.is_buffer else s for s in every]
    total = energy_total.best_total(every, start, end, gpu, space.findings)
    if company := _not_alone(space, gpu, start, end, traced):
        space.findings.append(company)
    if total is None or (company and company.severity == "error"):
        return {}

    # The counter is the better total, but readings that vary faster say more about single kernels.
    covering = [s for s in every if s.signal != "energy_j" and s.missing_ns(start, end) <= 0.5 * (end - start)]
    series = total.series if total.series.signal != "energy_j" or not covering else covering[0]
    limit_w = space.rows(f"SELECT max(value) FROM _readings WHERE gpu = {gpu} AND signal = 'power_limit_w'")[0][0]
    power = power_model.model_for(
        card, space.options.calibrations, limit_w or 1.1 * float(np.percentile(series.watts, 99))
    )
    work = _activities(space, ids)
    prior, seen = both(
        space.each.count,
        lambda: _prior(space, gpu, ids, work, power),
        lambda: energy_fit.observe(work, series, (opened, max(end, closed or end))),
    )
    found = energy_fit.attribute(work, prior, seen, (total.joules, total.error_j))
    # NVML may hide other processes, as in a container, but their power shows.
    resting_w = max(2 * power.idle_w, (0.4 if company else 0.55) * power.limit_w)
    if (company or limit_w) and (found.idle_w or 0) > resting_w:
        message = (
            f"The card drew {units.watts(found.idle_w)} while the workload left it idle, so its energy is unknown."
        )
        space.findings.append(Finding("card_busy_elsewhere", "warning", message, _WHEN_FREE, gpu))
        return {}
    from_calibration = calibrated and series.is_buffer
    return {
        "divided": (ids, work.group, found),
        "energy_j": total.joules,
        "margin": Z90 * total.error_j / total.joules,
        "source": total.series.signal,
        "measurable_ns": series.measurable_ns,
        "idle_w": found.idle_w,
        "idle_method": int(found.method[-1]),
        "idle_low": found.low[-1],
        "idle_high": found.high[-1],
        "lag_ns": found.response.lag_ns,
        "decay_ns": found.response.decay_ns,
        "response_source": "run" if found.response_fitted else "calibration" if from_calibration else "default",
        "model_source": power.source,
    }


def _store(space: Workspace, cards: list[tuple[Array | slice, Array, energy_fit.Attribution]]) -> None:
    """From each card's activities, their groups and its fit."""
    count = space.each.count
    results: dict[str, Array] = {name: np.full(count, np.nan) for name in ("energy_j", "idle_before_j")}
    results |= {name: np.full(count, np.nan, np.float32) for name in ("low", "high")}
    results["method"] = np.zeros(count, np.int8)
    for ids, group, found in cards:
        results["energy_j"][ids], results["idle_before_j"][ids] = found.energy_j, found.idle_before_j
        for name, values in ("method", found.method), ("low", found.low), ("high", found.high):
            results[name][ids] = values.astype(results[name].dtype)[group]
    space.each.store(**results)


@model(
    needs="_activities _occupancy _matches _work _work_pipes _ceilings _readings _cards _processes _working",
    makes="_joules _card_energy",
)
def divide_energy(space: Workspace) -> None:
    rows, activities = [], by_card(space)
    for card in space.records("FROM _cards WHERE chosen"):
        every = energy_total.read_series(space, card["gpu"])
        if every and (row := _fit_card(space, card, every, activities.get(card["gpu"]))):
            rows.append(row | {"gpu": card["gpu"]})
    _store(space, [row["divided"] for row in rows if "divided" in row])
    space.put_records(
        "_card_energy", rows, gpu=int, start_ns=int, end_ns=int, energy_j=float, margin=float, source=str,
        measurable_ns=float, idle_w=float, idle_method=int, idle_low=float, idle_high=float, lag_ns=float,
        decay_ns=float, response_source=str, model_source=str,
    )  # fmt: skip
