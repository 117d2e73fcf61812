"""One card's energy, divided among its activities. docs/energy.md explains the method.

Each group of activities (a kernel, a kind of transfer) has one unknown power, and so has idle. Readings are linear
in those through the sensor's response. Counters give a prior. What the readings show and the model does not explain
is then handed to whatever ran at that time, so that any long stretch sums to what was measured.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from kpipe.models.exposure import Cells, estimate_response, noise_level
from kpipe.models.pairs import both
from kpipe.models.sensor import MS, Z90, Response, Series
from kpipe.models.timeline import SharedClock
from kpipe.models.workspace import Array

MEASURED, FITTED, MODELLED, TIME_SHARE = range(4)  # strongest first; queries/macros.sql names them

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
    group_ns: Array  # for each group: its share of the card's time
    idle_before_ns: Array
    group: Array
    pooled: Array  # for each group: it stands for many small kernels, so readings say nothing about any one of them

    @cached_property
    def clock(self) -> SharedClock:
        return SharedClock(self.start, self.end)


@dataclass
class Prior:
    each_above_w: Array  # for each activity: its power above idle by the counter model; NaN where there is none
    above_w: Array  # likewise for each group
    error: Array  # for each group: the model's relative error for one kernel
    limit_w: float
    idle_w: float


@dataclass
class Observed:
    """What the sensor saw of the activities."""

    cells: Cells
    series: Series
    usable: Array  # for each reading
    response_fitted: bool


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
    weights = np.full(len(watts), 1 / max(0.005 * np.mean(watts), 0.1 * np.std(watts)) ** 2)
    working = design[:, -1] < 0.98 if (design[:, -1] < 0.98).any() else np.ones(len(watts), bool)
    for _ in range(3):
        weighted = design * weights[:, None]
        evidence = _Evidence(weighted.T @ design, weighted.T @ watts)
        expected = design @ evidence.posterior(mean, wide)[0]
        level = noise_level(expected, watts)
        residual = (watts - expected) / level
        gain = wide @ evidence.information
        freedom = max(0.1, 1 - np.trace(np.linalg.solve(np.eye(len(mean)) + gain, gain)) / working.sum())
        noise = max(0.005, 1.25 * float(np.mean(np.abs(residual[working]))) / freedom**0.5)
        weights = np.minimum(1, 1.5 * noise / np.maximum(np.abs(residual), 1e-9)) / (noise * level) ** 2
    centred = np.clip(residual, -3 * noise, 3 * noise)
    correlations = [centred[lag:] @ centred[:-lag] / (centred @ centred + 1e-9) for lag in range(1, min(9, len(watts)))]
    weighted = design * (weights / (2 + 4 * sum(max(0, each) for each in correlations)))[:, None]
    return _Evidence(weighted.T @ design, weighted.T @ watts)


def _priors(prior: Prior, busy_w: float, idle_w: float, idle_error: float) -> tuple[Array, Array, Array]:
    """The prior mean; the covariance that groups share; and each group's own variance. Idle comes last."""
    above = np.append(np.nan_to_num(prior.above_w), 0)
    unknown = np.append(np.isnan(prior.above_w), False)
    shared = (
        _COMMON_SCALE**2 * np.outer(above, above)
        + (_UNKNOWN_LEVEL * prior.limit_w) ** 2 * np.outer(unknown, unknown)
        + idle_error**2 * np.outer(~unknown, ~unknown)
    )
    modelled = np.hypot(np.append(prior.error, 0) * above, _FLOOR * prior.limit_w)
    own = np.where(unknown, _UNKNOWN_KERNEL * prior.limit_w, modelled) ** 2
    own[-1] = (0.01 * idle_w) ** 2
    return np.where(unknown, busy_w, idle_w + above), shared, own


def _usable(work: Activities, series: Series, recorded: tuple[float, float]) -> Array:
    """Readings that the trace fully accounts for, with the card awake."""
    before = np.searchsorted(work.start, series.time) - 1
    rested_ns = series.time - np.maximum.accumulate(work.end)[before]
    inside = (series.time - series.response.reach_ns >= min(recorded[0], work.start[0])) & (series.time <= recorded[1])
    return np.asarray((before >= 0) & (rested_ns < _AWAKE_NS + series.response.reach_ns) & inside)


def _thinned(positions: Array) -> Array:
    """At most _MAX_SAMPLES, in evenly spread blocks."""
    stride = -(-len(positions) // _MAX_SAMPLES)
    return np.asarray(positions[np.arange(len(positions)) // 200 % max(1, stride) == 0])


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
        busy_w, busy_share = both(
            len(shape),
            lambda: cells.merged(power).exposure(times, series.response, 1)[:, 0],
            lambda: cells.merged(np.ones(len(power))).exposure(times, series.response, 1)[:, 0],
        )
        idle_w = power[-1] * (1 - busy_share).clip(0)
        firsts = np.arange(0, len(times) - length + 1, length)
        busy, idle, measured = (np.add.reduceat(values, firsts) for values in (busy_w, idle_w, watts))
        # Where anything ran, that is the likelier cause of a surprise.
        surprise = (measured - busy - idle) / (busy**2 + 0.1 * idle**2 + 1e-9)
        busy_scale, idle_scale = (1 + surprise * busy).clip(0.1, 5), (1 + 0.1 * surprise * idle).clip(0.05, 10)
        edges = np.concatenate([[first], (times[firsts[1:]] + times[firsts[1:] - 1]) / 2 - delay, [last]])

    shared_edges = work.clock.at(edges)
    scaled_time = np.append(0, np.cumsum(np.diff(shared_edges) * busy_scale))
    joules, before = both(
        len(shape),
        lambda: np.interp(work.clock.at(work.end), shared_edges, scaled_time),
        lambda: np.interp(work.clock.at(work.start), shared_edges, scaled_time),
    )
    joules -= before
    del before
    joules *= shape * power[work.group] / 1e9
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


class _Fit:
    """The unknown powers of one card, idle's last, and what the readings and the prior say of them."""

    def __init__(self, work: Activities, prior: Prior, seen: Observed, total_j: float):
        cells, series, usable = seen.cells, seen.series, seen.usable
        self.prior, self.cells, self.series, self.pooled = prior, cells, series, work.pooled
        self.groups = len(prior.error)
        self.time_ns = np.append(work.group_ns, work.idle_before_ns[-1])
        chosen = _thinned(np.flatnonzero(usable if usable.sum() > 2 else series.time > -np.inf))
        self.times, self.watts = series.time[chosen], series.watts[chosen]
        design = _design(cells, self.times, series.response, self.groups)

        resting = self.watts[design[:, -1] > 0.995]
        self.saw_rest = len(resting) >= 2
        self.idle_w = float(np.median(resting)) if self.saw_rest else min(prior.idle_w, float(series.watts.min()))
        busy_w = (total_j * 1e9 - self.idle_w * self.time_ns[-1]) / max(1, self.time_ns[:-1].sum())
        idle_error = self.idle_w * (0.03 if self.saw_rest else 0.3)
        self.mean, self.shared, self.own = _priors(prior, max(self.idle_w, busy_w), self.idle_w, idle_error)
        self.wide = self.shared + np.diag(np.append(np.full(self.groups, (2 * prior.limit_w) ** 2), self.own[-1]))
        self.evidence = _evidence(design, self.watts, self.mean, self.wide)

    def decided_by_readings(self, doubt_ns: float) -> tuple[Array, Array]:
        """Which powers the readings alone give, and how far those move if the sensor's timing is this far off."""
        alone, error = self.evidence.posterior(self.mean, self.wide)
        tolerance = _FITTED_WITHIN / Z90 * np.maximum(alone, 0.5 * self.prior.limit_w)
        timing_error = np.zeros(self.groups + 1)
        for shift in (-doubt_ns, doubt_ns) if (error < tolerance)[:-1].any() else ():
            response = replace(self.series.response, lag_ns=self.series.response.lag_ns + shift)
            moved = _evidence(_design(self.cells, self.times, response, self.groups), self.watts, self.mean, self.wide)
            timing_error = np.hypot(timing_error, (moved.posterior(self.mean, self.wide)[0] - alone) / 2)
        looseness = np.where(np.append(self.pooled, True), np.inf, np.hypot(error, timing_error) / tolerance)
        # Once most of the time is pinned down the fit is known to work here, and a looser row is worth having too.
        works = self.time_ns[looseness < 1].sum() > 0.5 * self.time_ns[:-1].sum()
        fitted = looseness < (3 if works else 0.7)
        fitted[-1] = works and self.saw_rest
        return fitted, timing_error * fitted

    def powers(self, fitted: Array) -> tuple[Array, Array]:
        """The estimates and their standard errors.

        Readings that cannot decide a row are mostly model error as far as that row goes. They scale all such rows
        together and never one against another, and its error is then the prior's, less what the total rules out.
        """
        power, error = self.evidence.posterior(self.mean, self.shared + np.diag(self.own * fitted))
        free_error = self.evidence.posterior(self.mean, self.shared + np.diag(self.own))[1]
        loose = np.where(fitted, 0, self.time_ns)
        loose[-1] = 0
        weight = loose / max(loose.sum(), 1)
        apart = self.own * (1 - 2 * weight) + self.own @ weight**2
        apart[:-1] += self.own[:-1] * self.pooled
        error = np.where(fitted, free_error, np.hypot(error, np.sqrt(np.abs(apart))))
        error[-1] = free_error[-1]
        return np.maximum(power, 0.7 * min(self.idle_w, max(power[-1], 0.3 * self.idle_w))), error


def observe(work: Activities, series: Series, recorded: tuple[float, float]) -> Observed:
    """`recorded` is when the trace was on."""
    cells = Cells.of(work.start, work.end, work.clock, work.group, max(MS, series.period_ns // (20 * MS) * MS))
    usable = _usable(work, series, recorded)
    found = estimate_response(cells, series, usable)
    return Observed(cells, replace(series, response=found or series.response), usable, found is not None)


def attribute(work: Activities, prior: Prior, seen: Observed, total: tuple[float, float]) -> Attribution:
    """`total` is the joules of the whole span with their standard error."""
    fit, series = _Fit(work, prior, seen, total[0]), seen.series
    fitted, timing_error = fit.decided_by_readings(series.period_ns * (0.05 if series.is_buffer else 0.2))
    power, error = fit.powers(fitted)

    unknown = np.append(np.isnan(prior.above_w), False)
    method = np.where(fitted, FITTED, np.where(unknown, TIME_SHARE, MODELLED))
    if fit.time_ns.sum() >= series.measurable_ns:
        method[:-1][(fit.time_ns[:-1] >= 0.97 * fit.time_ns.sum()) & ~work.pooled] = MEASURED
    # Launches of one kernel that do unlike work keep the model's proportions.
    usual_w = (fit.idle_w + prior.above_w).astype(np.float32)
    shape = np.nan_to_num((fit.idle_w + prior.each_above_w) / usual_w[work.group], nan=1)
    energy_j, idle_before_j = _settle(work, seen.cells, series, power, shape, total[0])

    others = 1 - power * fit.time_ns / max(power @ fit.time_ns, 1e-9)  # a row that is all there is, is the total
    unsteady = np.hypot(_NOT_CONSTANT * power, np.append(np.full(fit.groups, _FLOOR * prior.limit_w), 0))
    spread = np.linalg.norm(
        [error, timing_error, unsteady * np.sqrt(np.abs(others)), power * total[1] / total[0]], axis=0
    )
    lowest = np.minimum(0.7 * fit.idle_w / power, 0.7)  # nothing draws much less than an idle card
    low, high = np.maximum(1 - Z90 * spread / power, lowest), 1 + Z90 * spread / power
    # A kernel of which nothing is known may be one that only waits.
    low = np.where((method == TIME_SHARE) & (others > 0.5), np.minimum(low, 0.95 * fit.idle_w / power), low)
    seen_idle = float(power[-1]) if fit.saw_rest else None
    return Attribution(energy_j, idle_before_j, method, low, high, seen_idle, series.response, seen.response_fitted)
