"""Holds a power signal against the trace: does the power rise where the GPU is busy?

A log from a machine whose clock is off, or of another GPU, integrates to a plausible number of joules. So the trace's
load is passed through the sensor's response, and correlated with the readings at every lag (a normalised
cross-correlation, by FFT). If another lag than 0 explains them far better, the log's clock is off by that much.
"""

from dataclasses import dataclass, replace

import numpy as np

from kpipe.analysis.energy.constants import MS
from kpipe.analysis.energy.sensor import Series
from kpipe.analysis.timeline.intervals import IntervalUnion
from kpipe.core.arrays import Array

_MOST_CELLS = 50_000
_LEAD_NS = 10_000 * MS  # of the idle time before and after the work, this much is looked at
# These limits were chosen on recordings of 18 programs, as recorded and shifted. docs/validation.md has the score.
LIGHT_LOAD = 0.08  # the load of an activity that does not fill the GPU, which may draw next to nothing
_HEAVY, _WORKING, _AT_REST = 0.4, 0.1, 0.005  # loads
_LEAST_COVER = 0.9  # a lag is tried only if the log then covers this much of the load
_MUCH_BETTER = 0.35  # the best lag must leave no more than this share of what lag 0 leaves unexplained
_LEAST_RISE = 0.2  # at full load, as a share of the power at rest. Real programs rise ten times as much
_IDLE_SHARE_OF_LIMIT = 0.25  # with no rest to compare with, a GPU under heavy load must draw more than this
_FEWEST_READINGS = 4
_SLACK_NS = 100 * MS
_AVERAGING_DOUBT_NS = 500 * MS  # some GPUs do not average the signal that others average over a second


@dataclass
class Load:
    """How hard a GPU worked: 1 while kernels filled it, LIGHT_LOAD while it ran anything else, and 0 at rest."""

    busy: IntervalUnion
    filled: IntervalUnion
    recorded: tuple[float, float]  # outside this time the trace was off, and the load is unknown

    def felt(self, series: Series, times: Array) -> Array:
        """Return the load as readings of this sensor at these times would show it."""
        response = series.response
        middle, half = times - response.lag_ns - response.decay_ns, max(response.width_ns, series.period_ns) / 2
        window = (middle - half).astype(np.int64), (middle + half).astype(np.int64)
        work_ns = LIGHT_LOAD * self.busy.covered(*window) + (1 - LIGHT_LOAD) * self.filled.covered(*window)
        return np.asarray(work_ns / (2 * half))


def _correlations(load: Array, watts: Array) -> tuple[Array, Array]:
    """Return Pearson's r for each shift of the readings against the load, and the share of the load that they cover."""
    size = 1 << (len(load) + len(watts)).bit_length()

    def sums(of_load: Array, of_watts: Array) -> Array:
        product = np.fft.rfft(of_load, size) * np.fft.rfft(of_watts[::-1], size)
        return np.fft.irfft(product, size)[: len(load) + len(watts) - 1]

    every_load, every_reading = np.ones(len(load)), np.ones(len(watts))
    count = sums(every_load, every_reading).round()
    load_sum, watts_sum = sums(load, every_reading), sums(every_load, watts)
    load_squares = sums(load**2, every_reading) - load_sum**2 / count
    watts_squares = sums(every_load, watts**2) - watts_sum**2 / count
    covariance = sums(load, watts) - load_sum * watts_sum / count
    varies = (load_squares > 1e-4 * count) & (watts_squares > count)
    correlation = np.where(varies, covariance / np.sqrt(np.abs(load_squares * watts_squares) + 1e-9), 0)
    return correlation, load_sum / max(load.sum(), 1e-9)


def _without_peaks(watts: Array) -> Array:
    """Cap the readings at a modest working power, so that what counts is working or resting and not which kernel."""
    lowest, highest = np.percentile(watts, [2, 98])
    working = watts[watts >= (lowest + highest) / 2]
    return np.asarray(np.minimum(watts, np.percentile(working, 25)))


def _offset_between(load: Load, series: Series, first: float, last: float) -> float | None:
    """Return the plain offset, going by the load between two times."""
    cell_ns = max(series.period_ns / 4, (last - first) / _MOST_CELLS, np.ptp(series.time) / _MOST_CELLS / 20)
    trace_times = np.arange(first, last, cell_ns)
    log_times = np.arange(series.time[0], series.time[-1], cell_ns)
    if min(len(trace_times), len(log_times)) * cell_ns < 2 * _FEWEST_READINGS * series.period_ns:
        return None
    watts = np.interp(log_times, series.time, series.watts)
    correlation, cover = _correlations(load.felt(series, trace_times), watts - watts.mean())
    offsets = trace_times[0] - log_times[-1] + np.arange(len(correlation)) * cell_ns
    tolerance_ns = _SLACK_NS + series.period_ns + cell_ns + _AVERAGING_DOUBT_NS * (series.signal == "average_power_w")
    is_near = np.abs(offsets) <= tolerance_ns
    as_logged = correlation[is_near].max(initial=0)
    correlation[is_near | (cover < _LEAST_COVER)] = 0
    best = correlation.max()
    is_plain = 1 - best**2 < _MUCH_BETTER * (1 - as_logged**2)
    return float(offsets[np.argmax(correlation)]) if is_plain else None


def offset_ns(load: Load, series: Series) -> float | None:
    """Return what must be added to the readings' times, if it is plain that they are off."""
    first, last = load.recorded[0] + series.response.reach_ns, load.recorded[1]
    if load.felt(series, np.arange(first, last, series.period_ns)).max(initial=0) < _WORKING:
        return None  # such light work may not show in the power at all
    capped = replace(series, watts=_without_peaks(series.watts))
    around = _offset_between(
        load, capped, max(first, load.busy.start[0] - _LEAD_NS), min(last, load.busy.end[-1] + _LEAD_NS)
    )
    # Idle power doubles while a program holds the GPU, which hides light work. So look at the work alone too.
    return around or _offset_between(load, series, max(first, load.busy.start[0]), load.busy.end[-1])


def power_without_rise(load: Load, series: Series, limit_w: float | None) -> float | None:
    """Return the power under load if that is no more than at rest, and else None."""
    is_traced = (series.time - series.response.reach_ns >= load.recorded[0]) & (series.time <= load.recorded[1])
    felt = load.felt(series, series.time)
    is_working, resting = felt >= _WORKING, series.watts[is_traced & (felt <= _AT_REST)]
    if is_working.sum() < _FEWEST_READINGS:
        return None
    working_w, mean_load = float(series.watts[is_working].mean()), felt[is_working].mean()
    if len(resting) >= _FEWEST_READINGS:
        least_w = (1 + _LEAST_RISE * mean_load) * np.percentile(resting, 25)
    else:
        least_w = _IDLE_SHARE_OF_LIMIT * (limit_w or 0) * (mean_load >= _HEAVY)
    return working_w if working_w <= least_w else None
