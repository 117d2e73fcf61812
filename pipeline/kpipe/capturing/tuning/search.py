"""Chooses the trials. It climbs twice: to the best step with the same numbers, and to the best with lower precision."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from enum import IntEnum

from kpipe.capturing.tuning import changes
from kpipe.capturing.tuning.changes import Change, Setup
from kpipe.capturing.tuning.driver import Crashed, Hung
from kpipe.capturing.tuning.sampling import Sampler
from kpipe.capturing.tuning.trial import Trial, Trials

_NOTABLE_WAIT = 0.1  # of a step, for the loader
_DRIFT = 0.05  # beyond which the steps are timed once more; the unchanged one only if that takes no new start


class _Stage(IntEnum):
    """The order of the search. Compiling follows the quick changes, since each of those would have it start over."""

    LOADER = 0
    QUICK = 1
    QUICK_AGAIN = 2  # on top of others, or in pairs
    COMPILING = 3
    BESIDE_COMPILING = 4
    LONG_SHOT = 5


class Search:
    """`proposed` has the codes of the trace's fixes, in the order of its plan."""

    def __init__(self, sampler: Sampler, trials: Trials, proposed: list[str]) -> None:
        self._sampler, self._trials, self._proposed = sampler, trials, proposed
        self.offers: list[Change] = []
        self.done: list[Trial] = []
        self.same: Setup = ()
        self.lower: Setup | None = None

    # The moves

    def _is_ruled_out(self, change: Change) -> bool:
        """Where one way to compile has not ended, the others would take longer still."""
        for trial in self.done:
            if trial.new == (change,) and trial.status in ("differs", "failed", "timed_out"):
                return True
            if trial.status == "timed_out" and change.kind.compiles and changes.compiles(trial.new):
                return True
        return False

    def _losses(self, change: Change) -> list[Trial]:
        return [trial for trial in self.done if trial.new == (change,) and trial.status != "kept"]

    def _is_new(self, trial: Trial) -> bool:
        known = (set(setup) for each in self.done for setup in (each.base, each.setup))
        is_outdone = changes.compiles(trial.base) and changes.compiles(trial.new) and self._losses(trial.new[-1])
        return set(trial.setup) not in known and set(trial.setup) != set(trial.base) and not is_outdone

    def _moves(self) -> Iterator[Trial]:
        """Yield each change on top of the best so far, and pairs of those that have lost alone."""
        offers = [each for each in self.offers if not self._is_ruled_out(each)]
        lowering = [each for each in offers if each.kind.lowers_precision]
        yield from (Trial(self.same, (each,)) for each in offers if each not in lowering)
        base = self.lower or self.same
        yield from (Trial(base, (each,)) for each in (offers if self.lower else lowering))
        lost = [each for each in offers if each not in base and self._losses(each) and each.is_quick]
        for first, second in itertools.product(lost, lost):
            if first in lowering and second not in lowering:
                yield Trial(base, (first, second))

    def _waits_for_compiling(self, trial: Trial) -> bool:
        """Say whether the trace expects a gain from compiling, and none from this trial's changes."""
        expected = [each for each in self.offers if each.code in self._proposed]
        return any(each.kind.compiles for each in expected) and not set(trial.new) & set(expected)

    def _stage(self, trial: Trial) -> _Stage:
        change, is_lower = trial.new[-1], changes.lowers_precision(trial.setup)
        has_lost = any(self._losses(each) for each in trial.new)
        if change.is_long_shot or (has_lost and not change.is_quick):
            return _Stage.LONG_SHOT
        if change.kind.needs_new_start and not changes.compiles(trial.setup):
            return _Stage.LOADER
        if not changes.compiles(trial.setup) and has_lost:
            return _Stage.LONG_SHOT if self._waits_for_compiling(trial) else _Stage.QUICK_AGAIN
        if not changes.compiles(trial.setup):
            return _Stage.QUICK
        compiled = (changes.lowers_precision(each.setup) for each in self.done if changes.compiles(each.new))
        return _Stage.BESIDE_COMPILING if is_lower in compiled or not change.kind.compiles else _Stage.COMPILING

    def _priority(self, trial: Trial) -> tuple[int, ...]:
        """Where there may not be time for both, lower precision has more to win from compiling."""
        change, stage = trial.new[-1], self._stage(trial)
        is_put_off = stage >= _Stage.COMPILING and not changes.lowers_precision(trial.setup)
        # One block goes before a whole model, which may never end compiling.
        in_plan = -1 if change.compiles_little else [*self._proposed, change.code].index(change.code)
        return stage, len(self._losses(change)), is_put_off, len(trial.new), in_plan, self.offers.index(change)

    def waiting(self) -> list[Trial]:
        """Return the trials that are worth making now, the most promising first."""
        return sorted(filter(self._is_new, self._moves()), key=self._priority)

    # Making them

    def _survey(self, setup: Setup) -> None:
        """A later survey may only ask for more workers."""
        found = self._trials.persist(lambda: self._sampler.survey(setup, self._proposed))
        new = [each for each in found if each not in self.offers and (not setup or each.code == "host_work")]
        self.offers = [*(old for old in self.offers if not any(each.kind is old.kind for each in new)), *new]

    def _has_drifted(self, setup: Setup) -> bool:
        """Say whether the steps with and without a setup, timed at different moments, contradict its trials."""
        ratio = self._sampler.ratio_of_steps(setup)
        return ratio is not None and abs(math.log(ratio / self.speedup(setup))) > _DRIFT

    def _keep(self, trial: Trial) -> None:
        if changes.lowers_precision(trial.setup):
            self.lower = trial.setup
        else:
            self.same = trial.setup
        with suppress(Crashed, Hung):
            if self._sampler.should_sustain(trial.setup):
                trial.after = self._trials.persist(lambda: self._sampler.sustained(trial.setup))
            last = self._sampler.last
            if last.loader_wait_ns > _NOTABLE_WAIT * (last.end_ns - last.start_ns):
                self._survey(trial.setup)
            if not trial.base and self._sampler.should_sustain(()):
                self._trials.persist(lambda: self._sampler.sustained(()))
            if self._sampler.should_sustain(()) and self._has_drifted(trial.setup):
                if not changes.at_start(trial.setup):
                    self._trials.persist(lambda: self._sampler.sustained((), again=True))
                trial.after = self._trials.persist(lambda: self._sampler.sustained(trial.setup, again=True))

    def run(self, on_trial: Callable[[Trial], None], on_outcome: Callable[[Trial], None]) -> None:
        """Make trials until none is left. It raises what ends the search before that."""
        self._survey(())
        while waiting := self.waiting():
            trial = waiting[0]
            trial.is_predicted = all(each.code in self._proposed and not each.is_long_shot for each in trial.new)
            self.done.append(trial)
            on_trial(trial)
            self._trials.run(trial)
            try:
                if trial.status == "kept":
                    self._keep(trial)
            finally:
                on_outcome(trial)

    def untried(self) -> Sequence[Change]:
        """Return the changes that have had no trial at all."""
        tried = {change for trial in self.done for change in trial.new}
        return [each for each in self.offers if each not in tried and not self._is_ruled_out(each)]

    def way_to(self, setup: Setup) -> list[Trial]:
        """Return the trials whose changes were kept, one on top of the other, to give a setup."""
        last = next((each for each in self.done if each.status == "kept" and each.setup == setup), None)
        return [*self.way_to(last.base), last] if last else []

    def speedup(self, setup: Setup) -> float:
        """Multiply the speed-ups on the way to a setup. Only steps within one trial met like conditions."""
        return math.prod(trial.speedup.value for trial in self.way_to(setup) if trial.speedup)
