"""Notices a step's time that does not stay the same: a change from one regime to another, or a drift."""

from dataclasses import dataclass

import numpy as np

from kpipe.core.arrays import Array

_FEWEST_STEPS = 12
_MOST_BLOCKS = 24
_NOTABLE = 1.2  # times the faster end
_EXPLAINED = 0.8  # of the variance


@dataclass
class Trend:
    """The usual time at the start and at the end. `change` is the first step of a new regime, or None for a drift."""

    first_ns: float
    last_ns: float
    change: int | None


def _best_split(values: Array) -> tuple[int, float]:
    """Return where two means fit the values best, and the share of the variance that they explain."""
    count, sums = np.arange(1, len(values)), np.cumsum(values - values.mean())[:-1]
    explained = sums**2 * len(values) / (count * (len(values) - count))
    return int(explained.argmax()) + 1, float(explained.max() / (len(values) * values.var()))


def find(duration_ns: Array) -> Trend | None:
    """Fit both to the medians of blocks of steps, which stalls do not move."""
    if len(duration_ns) < _FEWEST_STEPS:
        return None
    blocks = np.array_split(duration_ns, min(_MOST_BLOCKS, len(duration_ns) // 3))
    medians = np.log([max(1, np.median(block)) for block in blocks])
    if np.ptp(medians) < np.log(_NOTABLE):
        return None
    split, by_regimes = _best_split(medians)
    by_line = np.corrcoef(np.arange(len(medians)), medians)[0, 1] ** 2
    if max(by_regimes, by_line) < _EXPLAINED:
        return None
    if by_line > by_regimes:
        return Trend(np.exp(medians[0]), np.exp(medians[-1]), None)
    first_ns, last_ns = np.exp([np.median(medians[:split]), np.median(medians[split:])])
    change, _ = _best_split(np.log(duration_ns.clip(*sorted([first_ns, last_ns]))))
    return Trend(first_ns, last_ns, change) if abs(np.log(first_ns / last_ns)) >= np.log(_NOTABLE) else None
