"""One card's energy over its span, from the best sensor there is, checked against the others."""

from dataclasses import dataclass

import numpy as np

from kpipe import units
from kpipe.errors import Finding
from kpipe.models.sensor import PREFERENCE, Z90, Series
from kpipe.models.workspace import Array, Workspace

_MOST_MISSING = 0.1
_DISAGREEMENT = 0.03
_HOPELESS = 0.25


@dataclass
class Total:
    series: Series
    joules: float
    error_j: float


def read_series(space: Workspace, gpu: int) -> list[Series]:
    """The card's power signals, best first. Logs that follow one another in time are joined."""
    found = []
    for signal in PREFERENCE:
        where = f"FROM _readings WHERE gpu = {gpu} AND signal = '{signal}'"
        chains: list[tuple[int, list[int]]] = []
        for source, first, last in space.rows(
            f"SELECT source, min(time_ns), max(time_ns) {where} GROUP BY 1 ORDER BY 2"
        ):
            joined = chains.pop()[1] if chains and chains[-1][0] < first else []
            chains.append((last, [*joined, source]))
        for _, sources in chains:
            time, value = space.arrays(f"SELECT time_ns, value {where} AND source IN {tuple(sources)}")
            if series := Series.of(signal, time, value):
                found.append(series)
    return found


def _why_not(every: list[Series], start: int, end: int, gpu: int) -> Finding:
    span = end - start
    covering = [series for series in every if series.missing_ns(start, end) <= _MOST_MISSING * span]
    if covering:
        needed = units.duration(min(series.shortest_span_ns for series in covering))
        message = (
            f"The GPU's work spans {units.duration(span)} and this sensor needs {needed}, so its energy is unknown."
        )
        return Finding("too_short_for_sensor", "warning", message, "Repeat the work for a few seconds.", gpu)
    best = min(every, key=lambda series: series.missing_ns(start, end))
    first, last = best.time[0] / 1e9, best.time[-1] / 1e9
    message = (
        f"The power log runs from {first:,.1f} s to {last:,.1f} s on the trace's clock and misses "
        f"{units.percent(min(1, best.missing_ns(start, end) / max(span, 1)))} of the GPU's work "
        f"({start / 1e9:,.1f} s to {end / 1e9:,.1f} s), so its energy is unknown."
    )
    hours = round((start / 1e9 - (first + last) / 2) / 1800) / 2
    remedy = "Log from before the first kernel until after the last. If the log's clock is off, add --power-offset"
    remedy += f" {hours * 3600:g} (it looks like another time zone)." if 0 < abs(hours) <= 26 else " SECONDS."
    return Finding("power_misses_trace", "warning", message, remedy, gpu)


def best_total(every: list[Series], start: int, end: int, gpu: int, findings: list[Finding]) -> Total | None:
    span = end - start
    usable = [s for s in every if s.missing_ns(start, end) <= _MOST_MISSING * span and span >= s.shortest_span_ns]
    if not usable:
        findings.append(_why_not(every, start, end, gpu))
        return None
    usable.sort(key=lambda series: series.missing_ns(start, end) > 0.01 * span)
    total = Total(usable[0], *usable[0].energy(start, end))
    if missing := total.series.missing_ns(start, end):
        message = f"The power log misses {units.duration(missing)} of the span; the readings around it stand in."
        findings.append(Finding("power_gap", "warning", message, "The error bars allow for it.", gpu))
    elif span < total.series.measurable_ns:
        message = f"The span, {units.duration(span)}, is short for this sensor: the total is good to about "
        message += f"±{units.percent(Z90 * total.error_j / total.joules)}."
        findings.append(Finding("short_for_sensor", "info", message, "Repeat the work for longer.", gpu))

    # Only the counter and the sample buffer see all of the time, and so can be held against each other.
    for other in every:
        if other is total.series or "energy_j" not in (other.signal, total.series.signal):
            continue
        if other.missing_ns(start, end) > _MOST_MISSING * span or other.signal not in PREFERENCE[:2]:
            continue
        first, last = _common_window(total.series, other, start, end)
        ours, theirs = (series.integral(first, last) for series in (total.series, other))
        # A reading of the counter is up to one update old.
        ends_w = np.interp([first, last], total.series.time, total.series.watts)
        apart = (abs(ours - theirs) - 0.1 * ends_w.max()) / max(ours, theirs, 1e-9)
        if last > first and apart > _DISAGREEMENT:
            verdict = "Its energy is unknown." if apart > _HOPELESS else "The error bars span both."
            message = (
                f"The card's sensors disagree: {total.series.signal} gives {units.scaled(ours, 'J')} where "
                f"{other.signal} gives {units.scaled(theirs, 'J')}. {verdict}"
            )
            findings.append(Finding("sensors_disagree", "warning", message, "Capture again, or on another card.", gpu))
            total.error_j = max(total.error_j, total.joules * abs(ours - theirs) / ours / 1.5)
            return None if apart > _HOPELESS else total
    return total if total.joules > 0 else None


def _common_window(a: Series, b: Series, start: int, end: int) -> tuple[float, float]:
    """The counter's readings nearest outside the span that both signals cover."""
    counter, other = (a, b) if a.signal == "energy_j" else (b, a)
    times: Array = counter.time[(counter.time >= other.time[0]) & (counter.time <= other.time[-1])]
    if not len(times):
        return 0, 0
    first = times[(np.searchsorted(times, start) - 1).clip(0)]
    return first, times[np.searchsorted(times[:-1], end + 2e8)]
