"""A card's power sensors: how each responds to what the card draws, and the energy that it saw between two times."""

from dataclasses import dataclass

import numpy as np

from kpipe.models.workspace import Array

MS = 1e6
Z90 = 1.645  # standard errors to each end of a 90% interval


@dataclass(frozen=True)
class Response:
    """A reading is the card's power, decaying exponentially, then averaged over a window centred `lag_ns` ago."""

    lag_ns: float
    width_ns: float
    decay_ns: float

    @property
    def earliest_ns(self) -> float:
        return self.lag_ns - self.width_ns / 2

    @property
    def reach_ns(self) -> float:
        """How long until the sensor has all but forgotten."""
        return self.lag_ns + self.width_ns / 2 + 5 * self.decay_ns

    def step(self, since_ns: Array) -> Array:
        """The share of a step in power that shows, this long after it."""

        def ramp(ns: Array) -> Array:
            ns = np.maximum(ns, 0)
            return np.asarray(ns + self.decay_ns * np.expm1(-ns / self.decay_ns))

        since_ns = since_ns - self.earliest_ns
        return np.asarray((ramp(since_ns) - ramp(since_ns - self.width_ns)) / self.width_ns)


# Measured on H100 and H200. The width stands for the jitter of the driver's timestamps.
BUFFER = Response(4 * MS, 8 * MS, 12 * MS)
# A polled value is up to one update, 100 ms, old.
INSTANT = Response(54 * MS, 100 * MS, 12 * MS)
AVERAGE = Response(550 * MS, 1000 * MS, 12 * MS)
PREFERENCE = ["sampled_power_w", "energy_j", "instant_power_w", "average_power_w"]
_UPDATE_NS = 100 * MS


@dataclass
class Series:
    """One signal of one card as watts, in order of time."""

    signal: str
    time: Array
    watts: Array
    response: Response
    period_ns: float
    holes: Array  # for each interval between readings: whether readings are missing from it

    @classmethod
    def of(cls, signal: str, time: Array, value: Array) -> "Series | None":
        time, first = np.unique(time.astype(np.float64), return_index=True)
        value = value[first]
        if signal == "energy_j":
            return cls._of_counter(time, value)
        sane = (value > 0) & (value < 1e4)
        time, value = time[sane], value[sane]
        if signal != "sampled_power_w" and len(time):  # polling faster than the sensor updates only repeats its values
            keep = np.append(True, np.diff(time // (_UPDATE_NS / 4)) > 0)
            keep[-1] = True
            time, value = time[keep], value[keep]
        if len(time) < 2:
            return None
        period = float(np.median(np.diff(time)))
        response = {"sampled_power_w": BUFFER, "instant_power_w": INSTANT}.get(signal, AVERAGE)
        if signal == "sampled_power_w" and period > 2 * BUFFER.decay_ns + BUFFER.width_ns:  # another sensor than ours
            response = Response(period / 2, period, BUFFER.decay_ns)
        period = period if signal == "sampled_power_w" else max(period, _UPDATE_NS)
        return cls(signal, time, value, response, period, np.diff(time) > max(5 * period, response.width_ns))

    @classmethod
    def _of_counter(cls, time: Array, joules: Array) -> "Series | None":
        moved = np.append(True, np.diff(joules) != 0) if len(time) else np.ones(0, bool)
        time, joules = time[moved], joules[moved]
        if len(time) < 2:
            return None
        waits = np.diff(time)
        watts = np.diff(joules) / waits * 1e9
        # A counter that was reset, or that jumped, says nothing about that interval. Through a hole it still counts.
        broken = (watts < 0) | (np.diff(joules) > 5000 * (waits + _UPDATE_NS) / 1e9)
        if broken.all():
            return None
        watts[broken] = np.interp(time[1:][broken], time[1:][~broken], watts[~broken])
        period = max(float(np.median(waits)), _UPDATE_NS)
        response = Response(period / 2 + _UPDATE_NS / 2, period + _UPDATE_NS, 1 * MS)
        return cls("energy_j", time, np.append(watts[0], watts), response, period, broken)

    @property
    def is_buffer(self) -> bool:
        return self.signal == "sampled_power_w"

    @property
    def shortest_span_ns(self) -> float:
        """Anything shorter is mostly edge."""
        return max(8 * self.period_ns, 2 * self.response.width_ns)

    @property
    def measurable_ns(self) -> float:
        """From this length the edges are worth about 2% or less."""
        return max(25 * self.period_ns, 5 * self.response.width_ns)

    def missing_ns(self, start: float, end: float) -> float:
        """How much of this time the sensor has not seen."""
        delay = self.response.lag_ns
        outside = max(0, min(self.time[0], end) - start) + max(0, end - max(self.time[-1] - delay, start))
        inside = np.diff(np.clip(self.time, start + delay, end + delay))[self.holes].sum()
        return float(outside + inside)

    def integral(self, start: float, end: float) -> float:
        edges = np.concatenate([[start], self.time[(self.time > start) & (self.time < end)], [end]])
        middles = (edges[1:] + edges[:-1]) / 2
        if self.signal == "energy_j":
            watts = self.watts[np.searchsorted(self.time, middles).clip(max=len(self.time) - 1)]
        else:
            watts = np.interp(middles, self.time, self.watts)
        return float(watts @ np.diff(edges)) / 1e9

    def energy(self, start: float, end: float) -> tuple[float, float]:
        """Joules between two times, and their standard error.

        The sensor smears what happens near an edge across it. So this integrates a wider window, until the sensor
        has settled, and takes off the power that it then reads for the time that was added.
        """
        response = self.response
        counter = self.signal == "energy_j"
        first = start + response.earliest_ns - self.period_ns * (1 if not counter else 0)
        last = end + response.reach_ns + self.period_ns * (1 if not counter else 0.5)
        first, last = max(first, self.time[0]), min(last, self.time[-1])
        if counter:
            before = self.watts[max(0, np.searchsorted(self.time, first, side="right") - 1)]
            after = self.watts[min(len(self.time) - 1, np.searchsorted(self.time, last))]
            delay = _UPDATE_NS / 2
        else:
            before, after = np.interp([first, last], self.time, self.watts)
            delay = response.lag_ns + response.decay_ns
        added = before * (start + delay - first) + after * (last - end - delay)
        joules = self.integral(first, last) - added / 1e9

        inside = self.watts[(self.time >= first) & (self.time <= last)]
        spread = float(np.std(np.diff(inside))) / 2**0.5 if len(inside) > 2 else 0
        # A sensor that watches only part of the time samples the rest; the counter misses nothing.
        window = 30 * MS if self.signal == "instant_power_w" else response.width_ns + 1.5 * response.decay_ns
        watched = min(1, window / self.period_ns)
        sampling = spread * (end - start) / 1e9 * ((1.05 - watched) / max(1, len(inside))) ** 0.5
        unseen = self.missing_ns(start, end) / 1e9 * (float(np.ptp(inside)) if len(inside) else 0) / 2
        edges = spread * self.period_ns / 1e9 * 0.5
        return joules, float(np.linalg.norm([0.01 * joules, sampling, unseen, edges]))
