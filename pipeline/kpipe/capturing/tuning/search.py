"""Chooses the trials. It climbs twice: to the best step with the same numbers, and to the best with lower precision."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

from kpipe.capturing.tuning import changes
from kpipe.capturing.tuning.changes import Change, Setup
from kpipe.capturing.tuning.driver import Crashed, Hung
from kpipe.capturing.tuning.sampling import Sampler
from kpipe.capturing.tuning.trial import Trial, Trials

_NOTABLE_WAIT = 0.1  # of a step, for the loader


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

    def _tries_of(self, change: Change, is_lower: bool) -> list[Trial]:
        alone = (trial for trial in self.done if trial.new == (change,))
        return [trial for trial in alone if changes.lowers_precision(trial.setup) == is_lower]

    def _is_new(self, trial: Trial) -> bool:
        known = (set(setup) for each in self.done for setup in (each.base, each.setup))
        return set(trial.setup) not in known and set(trial.setup) != set(trial.base)

    def _moves(self) -> Iterator[Trial]:
        """Yield each change on top of the best so far, and pairs of those that have lost alone."""
        offers = [each for each in self.offers if not self._is_ruled_out(each)]
        keeping = [each for each in offers if not each.kind.lowers_precision]
        quick = [each for each in offers if not each.kind.compiles and not each.kind.needs_new_start]
        for change in keeping:
            yield Trial(self.same, (change,))
        base = self.lower or self.same
        for change in offers if self.lower else [each for each in offers if each not in keeping]:
            yield Trial(base, (change,))
        lost = [each for each in quick if each not in base and any(trial.new == (each,) for trial in self.done)]
        for pair in itertools.combinations(lost, 2):
            if changes.lowers_precision(pair) and not all(each.kind.lowers_precision for each in pair):
                yield Trial(base, pair)

    def _priority(self, trial: Trial) -> tuple[object, ...]:
        """Compiling comes after the quick changes, since each of those would have it start over."""
        change, is_lower = trial.new[-1], changes.lowers_precision(trial.setup)
        is_slow = changes.compiles(trial.setup)
        is_retry = len(trial.new) == 1 and bool(self._tries_of(change, is_lower))
        is_second_compile = change.kind.compiles and change.is_long_shot
        is_last = (change.is_long_shot and not change.kind.compiles) or (
            is_retry and (is_slow or changes.at_start(trial.new))
        )
        in_plan = self._proposed.index(change.code) if change.code in self._proposed else len(self._proposed)
        first_of_compiles = (
            change.kind.compiles and not changes.compiles(trial.base) and not self._has_compiled(is_lower)
        )
        return (
            bool(is_last),
            is_second_compile,
            is_slow,
            is_slow and not first_of_compiles,
            is_slow and not is_lower,
            len(trial.new),
            is_retry,
            not change.kind.needs_new_start,
            in_plan if not is_slow else 0,
            self.offers.index(change),
        )

    def _has_compiled(self, is_lower: bool) -> bool:
        return any(self._tries_of(each, is_lower) for each in self.offers if each.kind.compiles)

    def waiting(self) -> list[Trial]:
        """Return the trials that are worth making now, the most promising first."""
        return sorted(filter(self._is_new, self._moves()), key=self._priority)

    # Making them

    def _survey(self, setup: Setup) -> None:
        """A later survey may only ask for more workers."""
        found = self._trials.persist(lambda: self._sampler.survey(setup, self._proposed))
        new = [each for each in found if each not in self.offers and (not setup or each.code == "host_work")]
        self.offers = [*(old for old in self.offers if not any(each.kind is old.kind for each in new)), *new]

    def _keep(self, trial: Trial) -> None:
        if changes.lowers_precision(trial.setup):
            self.lower = trial.setup
        else:
            self.same = trial.setup
        last = self._sampler.last
        with suppress(Crashed, Hung):
            if last.loader_workers:
                self._trials.persist(lambda: self._sampler.sustained(trial.setup))
            last = self._sampler.last
            if last.loader_wait_ns > _NOTABLE_WAIT * (last.end_ns - last.start_ns):
                self._survey(trial.setup)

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
