"""One card's energy, divided among its activities. docs/energy.md explains the method.

Each group of activities (a kernel, a kind of transfer) has one unknown power, and so has idle. Readings are linear
in those through the sensor's response. Counters give a prior. What the readings show and the model does not explain
is then handed to whatever ran at that time, so that any long stretch sums to what was measured.
"""

from dataclasses import dataclass, replace

import numpy as np

from kpipe.models.exposure import Cells, estimate_response
from kpipe.models.sensor import MS, Response, Series
from kpipe.models.workspace import Array

MEASURED, FITTED, MODELLED, TIME_SHARE = range(4)  # strongest first; queries/macros.sql names them
Z90 = 1.645

_MAX_SAMPLES = 24_000  # beyond this the model's error dominates, not the noise
_AWAKE_NS = 300 * MS  # clocks, and so idle power, can drop when the card has had no work for longer
_WINDOW_SAMPLES = 5
# Standard deviations. Those marked * are shares of the card's power limit; the rest are relative.
_UNKNOWN_KERNEL = 0.35  # * kernels draw from a fifth of the limit to one and a half times it
_UNKNOWN_LEVEL = 0.6  # * common to all kernels without counters
_COMMON_SCALE = 0.3  # voltage and the individual chip, common to all kernels with counters
_FLOOR = 0.015  # *
_NOT_CONSTANT = 0.045  # a kernel's power moves with clocks, temperature, data and what ran before it
_FITTED_WITHIN = 0.12  # readings decide a row when they alone pin its power down to this, at 90%


@dataclass
class Activities:
    """In order of start."""

    start: Array
    end: Array
    share_ns: Array
    idle_before_ns: Array
    group: Array
    prior_w: Array  # power above idle by the counter model; NaN where there is none


@dataclass
class Prior:
    parts_w: Array  # group × feature: each feature's part of the group's power above idle. NaN rows have no model.
    error: Array  # for each group: the model's relative error for one kernel
    limit_w: float
    idle_w: float
    pooled: Array  # for each group: it stands for many small kernels, so readings say nothing about any one of them


@dataclass
class Attribution:
    energy_j: Array  # for each activity
    idle_before_j: Array
    method: Array  # for each group, and last for idle
    low: Array  # likewise: the ends of the 90% interval, as multiples of the energy
    high: Array
    idle_w: float | None  # None when the sensor never saw the card at rest
    response: Response
    response_fitted: bool


@dataclass
class _Evidence:
    """The readings as a Gaussian likelihood of the powers."""

    information: Array
    pull: Array

    def posterior(self, mean: Array, covariance: Array) -> tuple[Array, Array]:
        after = np.linalg.solve(np.eye(len(mean)) + covariance @ self.information, covariance)
        return mean + after @ (self.pull - self.information @ mean), np.sqrt(np.abs(np.diag(after)))


def _design(cells: Cells, times: Array, response: Response, groups: int) -> Array:
    busy = cells.exposure(times, response, groups)
    return np.column_stack([busy, 1 - busy.sum(axis=1)])


def _evidence(design: Array, watts: Array, mean: Array, wide: Array) -> _Evidence:
    """Weigh the readings by how well a free fit explains them, with outliers and slow drift discounted."""
    floor = 0.005 * float(np.mean(watts))
    weights = np.full(len(watts), 1 / max(floor, 0.1 * float(np.std(watts))) ** 2)
    for _ in range(3):
        weighted = design * weights[:, None]
        evidence = _Evidence(weighted.T @ design, weighted.T @ watts)
        residual = watts - design @ evidence.posterior(mean, wide)[0]
        working = residual[design[:, -1] < 0.98] if (design[:, -1] < 0.98).any() else residual
        used = np.trace(np.linalg.solve(np.eye(len(mean)) + wide @ evidence.information, wide @ evidence.information))
        freedom = max(0.1, 1 - used / len(working))
        noise = max(floor, 1.25 * float(np.mean(np.abs(working))) / freedom**0.5)
        weights = np.minimum(1, 1.5 * noise / np.maximum(np.abs(residual), 1e-9)) / noise**2
    centred = np.clip(residual, -3 * noise, 3 * noise)
    correlations = [centred[lag:] @ centred[:-lag] / (centred @ centred + 1e-9) for lag in range(1, min(9, len(watts)))]
    weighted = design * (weights / (2 + 4 * sum(max(0, each) for each in correlations)))[:, None]
    return _Evidence(weighted.T @ design, weighted.T @ watts)


def _priors(prior: Prior, busy_w: float, idle_w: float, idle_error: float) -> tuple[Array, Array, Array]:
    """The prior mean; the covariance that groups share; and each group's own variance. Idle comes last."""
    parts = np.vstack([np.nan_to_num(prior.parts_w), np.zeros(prior.parts_w.shape[1])])
    unknown = np.append(np.isnan(prior.parts_w).any(axis=1), False)
    above = parts.sum(axis=1)
    mean = np.where(unknown, busy_w, idle_w + above)
    error = np.append(prior.error, 0)
    shared = (
        _COMMON_SCALE**2 * np.outer(above, above)
        + (parts * error[:, None]) @ (parts * error[:, None]).T
        + (_UNKNOWN_LEVEL * prior.limit_w) ** 2 * np.outer(unknown, unknown)
        + idle_error**2 * np.outer(~unknown, ~unknown)
    )
    own = np.where(unknown, _UNKNOWN_KERNEL * prior.limit_w, np.hypot(error * above, _FLOOR * prior.limit_w)) ** 2
    own[-1] = (0.01 * idle_w) ** 2
    return mean, shared, own


def _usable(work: Activities, series: Series, recorded: tuple[float, float]) -> Array:
    """Readings that the trace fully accounts for, with the card awake."""
    before = np.searchsorted(work.start, series.time) - 1
    rested_ns = series.time - np.maximum.accumulate(work.end)[before]
    inside = (series.time - series.response.reach_ns >= min(recorded[0], work.start[0])) & (series.time <= recorded[1])
    return np.asarray((before >= 0) & (rested_ns < _AWAKE_NS + series.response.reach_ns) & inside)


def _thinned(positions: Array) -> Array:
    """At most _MAX_SAMPLES, in evenly spread blocks."""
    stride = -(-len(positions) // _MAX_SAMPLES)
    return positions[np.arange(len(positions)) // 200 % max(1, stride) == 0]


def _settle(
    work: Activities, cells: Cells, series: Series, power: Array, shape: Array, total_j: float
) -> tuple[Array, Array]:
    """Each activity's joules and the idle joules before it, corrected window by window to what the sensor saw."""
    first, last = work.start[0], work.end.max()
    delay = series.response.lag_ns + series.response.decay_ns
    seen = (series.time >= first + delay) & (series.time <= last + delay)
    times, watts = series.time[seen], series.watts[seen]
    edges, busy_scale, idle_scale = np.array([first, last], float), np.ones(1), np.ones(1)
    length = _WINDOW_SAMPLES * max(1, round(series.response.width_ns / series.period_ns / 2))
    if len(times) >= 2 * length:
        busy_w = cells.merged(power).exposure(times, series.response, 1)[:, 0]
        idle_w = power[-1] * (1 - cells.merged(np.ones(len(power))).exposure(times, series.response, 1)[:, 0]).clip(0)
        firsts = np.arange(0, len(times) - length + 1, length)
        busy, idle, measured = (np.add.reduceat(values, firsts) for values in (busy_w, idle_w, watts))
        # Where anything ran, that is the likelier cause of a surprise.
        surprise = (measured - busy - idle) / (busy**2 + 0.1 * idle**2 + 1e-9)
        busy_scale, idle_scale = (1 + surprise * busy).clip(0.1, 5), (1 + 0.1 * surprise * idle).clip(0.05, 10)
        edges = np.concatenate([[first], (times[firsts[1:]] + times[firsts[1:] - 1]) / 2 - delay, [last]])

    scaled_time = np.append(0, np.cumsum(np.diff(edges) * busy_scale))
    joules = np.interp(work.end, edges, scaled_time)
    joules -= np.interp(work.start, edges, scaled_time)
    joules *= work.share_ns / np.maximum(work.end - work.start, 1) * shape * power[work.group] / 1e9
    # Idle time up to an edge is that before the next activity, less the part of its gap that is still to come.
    following = np.searchsorted(work.start, edges).clip(max=len(work.start) - 1)
    to_come = (work.start[following] - edges).clip(0)
    idle_at_edges = np.maximum(work.idle_before_ns[following] - to_come, work.idle_before_ns[(following - 1).clip(0)])
    idle_j = np.append(0, np.cumsum(np.diff(idle_at_edges) * idle_scale)) * power[-1] / 1e9
    idle_before = np.interp(work.idle_before_ns, idle_at_edges, idle_j)
    if joules.sum() > 0.2 * total_j and total_j > idle_before[-1]:
        return joules * (total_j - idle_before[-1]) / joules.sum(), idle_before
    factor = total_j / (joules.sum() + idle_before[-1])
    return joules * factor, idle_before * factor


def attribute(
    work: Activities, prior: Prior, series: Series, total: tuple[float, float], recorded: tuple[float, float]
) -> Attribution:
    """`total` is the joules of the whole span with their standard error; `recorded` is when the trace was on."""
    groups = len(prior.error)
    cells = Cells.of(work.start, work.end, work.share_ns, work.group, max(MS, series.period_ns // (20 * MS) * MS))
    time_ns = np.append(np.bincount(work.group, work.share_ns, groups), work.idle_before_ns[-1])
    usable = _usable(work, series, recorded)
    found = estimate_response(cells, series, usable)
    series = replace(series, response=found or series.response)
    chosen = _thinned(np.flatnonzero(usable if usable.sum() > 2 else series.time > -np.inf))
    times, watts = series.time[chosen], series.watts[chosen]
    design = _design(cells, times, series.response, groups)

    resting = watts[design[:, -1] > 0.995]
    if len(resting) < 2:
        resting = resting[:0]
    idle_w = float(np.median(resting)) if len(resting) else min(prior.idle_w, float(series.watts.min()))
    busy_w = max(idle_w, (total[0] * 1e9 - idle_w * time_ns[-1]) / max(1, time_ns[:-1].sum()))
    mean, shared, own = _priors(prior, busy_w, idle_w, idle_w * (0.03 if len(resting) else 0.3))
    free = np.append(np.full(groups, (2 * prior.limit_w) ** 2), own[-1])
    evidence = _evidence(design, watts, mean, shared + np.diag(free))

    # What do the readings say by themselves, and does it survive an error in the sensor's timing?
    alone, alone_error = evidence.posterior(mean, shared + np.diag(free))
    tolerance = _FITTED_WITHIN / Z90 * np.maximum(alone, 0.5 * prior.limit_w)
    timing_error = np.zeros(groups + 1)
    if (alone_error < tolerance)[:-1].any():
        doubt = series.period_ns * (0.05 if found and series.signal == "sampled_power_w" else 0.2)
        for shift in -doubt, doubt:
            moved = _design(cells, times, replace(series.response, lag_ns=series.response.lag_ns + shift), groups)
            other = _evidence(moved, watts, mean, shared + np.diag(free)).posterior(mean, shared + np.diag(free))[0]
            timing_error = np.hypot(timing_error, (other - alone) / 2)
    fitted = (np.hypot(alone_error, timing_error) < tolerance) & ~np.append(prior.pooled, False)
    unknown = np.append(np.isnan(prior.parts_w).any(axis=1), False)
    method = np.where(fitted, FITTED, np.where(unknown, TIME_SHARE, MODELLED))
    method[-1] = FITTED if len(resting) and time_ns[:-1][fitted[:-1]].sum() > 0.5 * time_ns[:-1].sum() else MODELLED
    if time_ns.sum() >= series.measurable_ns:
        method[:-1][(time_ns[:-1] >= 0.97 * time_ns.sum()) & ~prior.pooled] = MEASURED

    # Rows that are a split by time get one power between them; their bars come from letting each go its own way.
    untied, error = evidence.posterior(mean, shared + np.diag(own))
    power = evidence.posterior(mean, shared + np.diag(np.where(method == TIME_SHARE, 0, own)))[0]
    power = np.maximum(power, 0.7 * min(idle_w, max(power[-1], 0.3 * idle_w)))
    group_above = np.nan_to_num(prior.parts_w).sum(axis=1)[work.group]
    shape = np.nan_to_num((idle_w + work.prior_w) / (idle_w + group_above), nan=1)
    shape[unknown[work.group]] = 1
    energy_j, idle_before_j = _settle(work, cells, series, power, shape, total[0])

    others = 1 - power * time_ns / max(power @ time_ns, 1e-9)  # a row that is nearly everything is as sure as the total
    spread = np.linalg.norm(
        [
            error,
            np.where(fitted, timing_error, 0),
            np.where(method == TIME_SHARE, untied - power, 0),
            np.hypot(_NOT_CONSTANT * power, _FLOOR * prior.limit_w * np.append(np.ones(groups), 0)) * others**0.5,
            np.append(prior.pooled, False) * own**0.5,
            power * total[1] / total[0],
        ],
        axis=0,
    )
    lowest = np.minimum(0.7 * idle_w / power, 0.7)  # nothing draws much less than an idle card
    low, high = np.maximum(1 - Z90 * spread / power, lowest), 1 + Z90 * spread / power
    seen_idle = float(power[-1]) if len(resting) else None
    return Attribution(energy_j, idle_before_j, method, low, high, seen_idle, series.response, found is not None)
