"""Estimates a step's time, and a change's speed-up, from blocks of steps whose batches may vary."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from scipy.special import stdtrit

from kpipe.core.arrays import Array

_LIKE_WORK = 8  # steps whose work is within this factor of the median are of one kind, unlike a prefill and a decode
_NEARLY = 0.95
_STEEPEST = 2  # a step's time grows with at most this power of its work
_BETWEEN_STARTS = 0.02  # the standard deviation by which two starts of one program differ


@dataclass
class Block:
    """Successive steps with the same changes. The arrays have an entry for each."""

    start: int  # which start of the program
    times_ns: Array
    work: Array
    calls: Array
    ends_ns: Array  # on the wall clock
    is_new: Array  # whether its work differs from that of the last step with these changes
    gpus: list[str] = field(default_factory=list)
    peak_memory_bytes: int | None = None
    most_work: float = 0  # of a step during that peak

    def part(self, steps: Array | slice) -> "Block":
        """Return some of the steps."""
        arrays = {name: getattr(self, name)[steps] for name in ("times_ns", "work", "calls", "ends_ns", "is_new")}
        return replace(self, **arrays)


@dataclass(frozen=True)
class Estimate:
    """A positive figure whose logarithm has a standard error."""

    value: float
    error: float
    freedom: float  # the degrees of freedom of that error

    def bounds(self, confidence: float) -> tuple[float, float]:
        """Return its interval."""
        width = stdtrit(self.freedom, (1 + confidence) / 2) * self.error if self.freedom >= 1 else math.inf
        factor = math.exp(min(width, 700))
        return self.value / factor, self.value * factor


def cycle(calls: Sequence[int]) -> int:
    """Return the steps after which the models' calls repeat, as with a rollout before every 32 updates, or 1."""
    periods = range(1, len(calls) // 2 + 1)
    return next((n for n in periods if list(calls[n:]) == list(calls[:-n])), 1)


class Workload:
    """All steps that have been seen, by which the usual ones and their mean work are known."""

    def __init__(self) -> None:
        self.cycle = 1  # if it is longer, blocks are whole cycles, and all their steps count
        self._noted: list[Block] = []
        self._work: list[int] = []
        self._new_steps = 0
        self._calls: Counter[int] = Counter()

    def note_work(self, block: Block) -> None:
        """Add the work of any steps."""
        self._work += block.work.clip(min=1).tolist()
        self._new_steps += int(block.is_new.sum())
        self._calls.update(block.calls.tolist())

    def note_times(self, block: Block) -> None:
        """Add the times of steps that nothing has disturbed."""
        self._noted.append(block)

    @property
    def varies(self) -> bool:
        """Whether the steps differ in their work."""
        return len(set(self._work)) > 1

    def time_share(self) -> float | None:
        """Return the usual steps' share of all the time."""
        total_ns = sum(block.times_ns.sum() for block in self._noted)
        return float(sum(self.usual(block).times_ns.sum() for block in self._noted) / total_ns) if total_ns else None

    def peak_memory_bytes(self, blocks: Sequence[Block]) -> int | None:
        """Return the peak of some blocks, if one of their steps had about the most work that any has had."""
        has_largest = any(block.most_work >= _NEARLY * max(self._work, default=0) for block in blocks)
        return (max(block.peak_memory_bytes or 0 for block in blocks) or None) if has_largest else None

    def _is_like(self, work: Array) -> Array:
        return np.asarray(np.abs(np.log(work.clip(min=1) / np.median(self._work))) <= math.log(_LIKE_WORK))

    def usual(self, block: Block) -> Block:
        """Leave out the steps of another kind, such as those with an evaluation in them.

        Where a size mostly lasts, as a batch's does in decoding, its first step is one of those: it loads kernels.
        """
        if self.cycle > 1:
            return replace(block, work=np.ones(len(block.work)))
        usual_calls = np.median(list(self._calls.elements()))
        is_usual = self._is_like(block.work) & (np.abs(block.calls - usual_calls) <= usual_calls / 2)
        kept = block.part(is_usual & ~block.is_new if 2 * self._new_steps < len(self._work) else is_usual)
        kept.work = kept.work.clip(min=1)
        return kept

    def _scales(self, power: float) -> Array:
        work = np.array(self._work, float)
        return np.asarray(work[self._is_like(work)] ** power) if power else np.ones(2)

    def adjusted(self, *arms: Sequence[Block]) -> tuple[list[list[float]], float, int]:
        """Return each block's mean step at the mean work, the power below, and the degrees of freedom that it uses.

        The time is taken to grow with a power of the work, which is fitted within the arms. A block with no usual step
        has NaN.
        """
        usual = [[self.usual(block) for block in arm] for arm in arms]
        products = squares = 0.0
        for arm in (arm for arm in usual if sum(len(block.work) for block in arm)):
            work, times = (np.log(np.concatenate([getattr(b, name) for b in arm])) for name in ("work", "times_ns"))
            products += float((work - work.mean()) @ (times - times.mean()))
            squares += float((work - work.mean()) @ (work - work.mean()))
        power = min(max(products / squares, 0), _STEEPEST) if squares > 1e-9 else 0
        scale = self._scales(power).mean()
        means = [
            [scale * b.times_ns.sum() / (b.work**power).sum() if len(b.work) else math.nan for b in arm]
            for arm in usual
        ]
        return means, power, int(power > 0 and all(len(block.work) <= 1 for arm in usual for block in arm))

    def step(self, blocks: Sequence[Block]) -> Estimate | None:
        """Return the mean time of a usual step."""
        (means,), power, used = self.adjusted(blocks)
        steps = np.array([len(self.usual(block).work) for block in blocks])
        if not steps.any():
            return None
        known, weights = np.array(means)[steps > 0], steps[steps > 0]
        mean = float(np.average(known, weights=weights))
        scales = self._scales(power)  # the mean work is itself known only from the steps so far
        return Estimate(mean, math.hypot(_error(known) / mean, _error(scales) / scales.mean()), len(known) - 1 - used)

    def paired_speedup(self, before: Sequence[Block], after: Sequence[Block]) -> Estimate | None:
        """Compare blocks that ran in turns, each with its neighbour, so that a drift of the machine cancels."""
        means, _, used = self.adjusted(before, after)
        ratios = np.log(np.divide(means[0], means[1]))
        ratios = ratios[~np.isnan(ratios)]
        return Estimate(math.exp(ratios.mean()), _error(ratios), len(ratios) - 1 - used) if len(ratios) else None

    def speedup_between_starts(self, before: Sequence[Block], after: Sequence[Block]) -> Estimate | None:
        """Compare blocks of different starts. Those differ by more than their own blocks show."""
        first, second = self.step(before), self.step(after)
        if not first or not second:
            return None
        of_starts = sum(_BETWEEN_STARTS**2 / len({block.start for block in arm}) for arm in (before, after))
        variance = first.error**2 + second.error**2 + of_starts
        doubts: Iterable[float] = (
            each.error**4 / each.freedom if each.freedom else math.inf for each in (first, second)
        )
        return Estimate(first.value / second.value, math.sqrt(variance), variance**2 / max(sum(doubts), 1e-18))


def _error(values: Array) -> float:
    return float(values.std(ddof=1) / math.sqrt(len(values))) if len(values) > 1 else math.inf
