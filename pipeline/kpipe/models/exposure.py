"""How much of each power reading each group of activities accounts for, and the sensor response that fits best."""

from dataclasses import dataclass, replace

import numpy as np

from kpipe.models.sensor import AVERAGE, INSTANT, Response, Series
from kpipe.models.timeline import SharedClock
from kpipe.models.workspace import Array

_CHUNK = 1 << 15  # activities; their arrays stay in the CPU's cache
_TICKS = 16  # a cell's response is tabulated this many times a cell
_SEARCH_SAMPLES = 600
_SEARCH_GROUPS = 12


@dataclass
class Cells:
    """Time cut into equal cells: the share of a cell that a group held, in order of cell."""

    size_ns: float
    cell: Array
    group: Array
    share: Array

    @classmethod
    def of(cls, start: Array, end: Array, clock: SharedClock, group: Array, size_ns: float) -> "Cells":
        """From activities in order of start."""
        size, count = int(size_ns), int(group.max()) + 1
        keys, shares = [], []
        for at in range(0, len(start), _CHUNK):
            begins, ends = start[at : at + _CHUNK], end[at : at + _CHUNK]
            pieces = ends // size - begins // size + 1
            owner = np.repeat(np.arange(len(begins)), pieces)
            cell = (begins // size - np.cumsum(pieces) + pieces)[owner] + np.arange(len(owner))
            first, last = np.maximum(begins[owner], cell * size), np.minimum(ends[owner], (cell + 1) * size)
            weight = (clock.at(last) - clock.at(first)) / size
            key = cell * count + group[at : at + _CHUNK][owner]
            order = np.argsort(key, kind="stable")
            firsts = np.flatnonzero(np.diff(key[order], prepend=key[order[0]] - 1))
            keys.append(key[order[firsts]])
            shares.append(np.add.reduceat(weight[order], firsts).astype(np.float32))
        key = np.concatenate(keys)
        order = np.argsort(key, kind="stable")
        return cls(size, key[order] // count, (key[order] % count).astype(np.int32), np.concatenate(shares)[order])

    def between(self, start: float, end: float) -> "Cells":
        part = slice(*np.searchsorted(self.cell, [start // self.size_ns, end // self.size_ns + 1]))
        return Cells(self.size_ns, self.cell[part], self.group[part], self.share[part])

    def merged(self, weights: Array) -> "Cells":
        """One group: the sum of all, each times its weight."""
        firsts = np.flatnonzero(np.diff(self.cell, prepend=self.cell[0] - 1))
        total = np.add.reduceat(self.share * weights[self.group], firsts)
        return Cells(self.size_ns, self.cell[firsts], np.zeros(len(firsts), np.int32), total)

    def regrouped(self, group_of: Array) -> "Cells":
        count = int(group_of.max()) + 1
        keys, position = np.unique(self.cell * count + group_of[self.group], return_inverse=True)
        return Cells(self.size_ns, keys // count, keys % count, np.bincount(position, self.share))

    def exposure(self, times: Array, response: Response, groups: int) -> Array:
        """A row for each reading and a column for each group: its weight in that reading. Idle has the rest."""
        near = self.between(times[0] - response.reach_ns, times[-1] - response.earliest_ns)
        tick = self.size_ns / _TICKS
        since = np.arange(0, response.reach_ns - response.earliest_ns + self.size_ns, tick) + response.earliest_ns
        table = response.step(since) - response.step(since - self.size_ns)
        table = np.append(table * _TICKS / table.sum(), 0)

        fresh = np.diff(near.cell, prepend=-(2**62)) > 0
        begins, which = near.cell[fresh] * self.size_ns + response.earliest_ns, np.cumsum(fresh) - 1
        first = np.searchsorted(times, begins)
        reached = int((np.searchsorted(times, begins + len(table) * tick) - first).max(initial=0))
        padded = np.append(times, np.full(reached + 1, times[-1] + 2 * len(table) * tick + abs(response.earliest_ns)))
        slot = first[which] * groups + near.group
        result = np.zeros((len(times) + reached + 1) * groups)
        for later in range(reached):
            weight = table[((padded[first + later] - begins) / tick + 0.5).astype(np.int64).clip(0, len(table) - 1)]
            sums = np.bincount(slot, weight[which] * near.share)
            result[later * groups :][: len(sums)] += sums
        return result.reshape(-1, groups)[: len(times)]


def noise_level(expected: Array, watts: Array) -> Array:
    """How noise varies between readings: what runs near idle is steady, and the rest swings with clocks and timing."""
    lowest = max(float(np.min(watts)), 1.0)
    return np.asarray(np.maximum(expected, lowest) - 0.4 * lowest)


def _liveliest(watts: Array) -> slice:
    """The stretch of readings that varies most."""
    change = np.append(0, np.cumsum(np.abs(np.diff(watts))))
    first = int(np.argmax(change[_SEARCH_SAMPLES:] - change[:-_SEARCH_SAMPLES])) if len(watts) > _SEARCH_SAMPLES else 0
    return slice(first, first + _SEARCH_SAMPLES)


def estimate_response(cells: Cells, series: Series, usable: Array) -> Response | None:
    """The response that explains the readings best, if the run varies enough to show it."""
    part = _liveliest(series.watts[usable])
    times, watts = series.time[usable][part], series.watts[usable][part]
    if len(times) < 40:
        return None
    near = cells.between(times[0] - 2 * AVERAGE.reach_ns, times[-1] + series.period_ns)
    if not len(near.cell):
        return None
    ranks = np.argsort(np.argsort(-np.bincount(near.group, near.share)))
    near = near.regrouped(np.minimum(ranks, _SEARCH_GROUPS - 1))
    tried: dict[Response, float] = {}

    def misfit(response: Response) -> float:
        if response not in tried:
            design = np.column_stack([near.exposure(times, response, _SEARCH_GROUPS), np.ones(len(times))])
            weights = np.ones(len(times))
            for _ in range(3):
                expected = design @ np.linalg.lstsq(design * weights[:, None], watts * weights, rcond=1e-2)[0]
                off = np.abs(watts - expected) + 1e-9
                weights = np.sqrt(np.minimum(1, 2 * off.mean() / off)) / noise_level(expected, watts)
            tried[response] = float(off.mean())
        return tried[response]

    assumed = series.response
    if series.signal == "average_power_w":  # cards before Ampere, and the A100, do not average it
        assumed = min(assumed, INSTANT, key=misfit)
    best = min((replace(assumed, lag_ns=assumed.lag_ns + n * series.period_ns / 2) for n in range(4)), key=misfit)
    # A steady hum fits any response about equally well.
    if np.mean(np.abs(watts - np.median(watts))) < max(1.5 * misfit(best), 0.03 * np.mean(watts)):
        return None
    stride, stretch = series.period_ns / 5, 1.4
    for _ in range(24):
        # Lag and decay trade against each other, so a change of decay is tried with and without one of lag.
        options = [best, *(replace(best, lag_ns=best.lag_ns + shift) for shift in (stride, -stride))]
        for factor in stretch, 1 / stretch:
            decay = best.decay_ns * factor
            options += [
                Response(best.lag_ns - part * (decay - best.decay_ns), best.width_ns, decay) for part in (0, 0.5)
            ]
            options.append(replace(best, width_ns=max(best.width_ns * factor**2, assumed.width_ns)))
        better = min((each for each in options if each.lag_ns > -series.period_ns / 4), key=misfit)
        if misfit(better) < 0.995 * misfit(best):
            best = better
        elif stride < series.period_ns / 16:
            break
        else:
            stride, stretch = stride / 2, stretch**0.5
    # What was assumed was measured with care, and a search always gains a little by chance.
    return best if misfit(best) < 0.95 * misfit(assumed) else assumed
