"""Finds which kernels every step launches equally often. They tell where a step begins, and its micro-batches."""

import numpy as np

from kpipe.analysis.steps.sequence import Sequence
from kpipe.core.arrays import Array

_STEPS_SAMPLED = 64
_NEARLY_ALWAYS = 0.7
_LONGEST_LEAD = 0.1  # of a step may come before its first such kernel


def _sampled(first: Array, last: Array) -> list[slice]:
    picked = np.unique(np.linspace(0, len(first) - 1, _STEPS_SAMPLED).astype(int))
    return [slice(start, end) for start, end in zip(first[picked].tolist(), last[picked].tolist(), strict=True)]


class Profile:
    """What the steps between the positions `first` and `last` have in common."""

    def __init__(self, symbol: Array, first: Array, last: Array) -> None:
        self._symbol, self._kinds, steps = symbol, symbol.max() + 1, _sampled(first, last)
        counts = np.array([np.bincount(symbol[step], minlength=self._kinds) for step in steps])
        usual = np.sort(counts, axis=0)[(len(steps) - 1) // 2]
        self._needed = np.where((counts == usual).mean(axis=0) >= _NEARLY_ALWAYS, usual, 0)
        self._lead = 0
        self._lead = int(np.percentile([self.start_before(step.start, step.stop) - step.start for step in steps], 25))
        self.size = int(np.percentile(last - first, 50, method="lower"))
        self.finds_starts = bool(self._needed.any()) and self._lead <= _LONGEST_LEAD * self.size

    def start_before(self, first: int, last: int) -> int:
        """Return where a step that ends at `last` began: going back, the place at which it has had all it needs."""
        symbols = self._symbol[first:last]
        counts = np.bincount(symbols, minlength=self._kinds)
        is_there = (self._needed > 0) & (counts >= self._needed)
        places = np.argsort(symbols, kind="stable")[(np.cumsum(counts) - self._needed)[is_there]]
        return first + max(0, int(places.min()) - self._lead) if len(places) else first


def micro_batches(sequence: Sequence, first: Array, last: Array) -> Array:
    """Count the passes through the model in each training step, by the rarest kernel between its products.

    The loss lies between a pass's forward and backward products, and runs once in it. What runs once in a step, such as
    clipping, lies outside them. The exception is the exchange of gradients, which overlaps the last pass.
    """
    votes = np.zeros(sequence.function.max() + 1)
    is_of_a_pass = sequence.is_kernel & ~sequence.is_update & ~sequence.of_category("communication")
    for step in _sampled(first, last):
        functions = sequence.function[step][is_of_a_pass[step]]
        products = np.flatnonzero(sequence.is_product[step][is_of_a_pass[step]])
        if len(products):
            between = functions[products[0] : products[-1] + 1]
            counts = np.bincount(functions)[between]
            votes[np.unique(between[counts == counts.min()])] += 1
    if not votes.any():
        return np.ones(len(first), np.int64)
    before = np.append(0, np.cumsum(sequence.function == votes.argmax()))
    return np.asarray((before[last] - before[first]).clip(min=1))
