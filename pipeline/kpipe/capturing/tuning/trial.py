"""Tries one setup against another: checks its results, times the two in turns, and decides."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, TypeVar

from kpipe.capturing.tuning import changes
from kpipe.capturing.tuning.changes import Change, Setup
from kpipe.capturing.tuning.driver import Crashed, Finished, Hung, OutOfTime
from kpipe.capturing.tuning.results import Results
from kpipe.capturing.tuning.sampling import Sampler
from kpipe.capturing.tuning.timing import Block, Estimate

T = TypeVar("T")
Status = Literal["kept", "no_gain", "differs", "failed", "timed_out"]
LEAST_GAIN = 1.02
# A search looks at many intervals, so each is a wide one. A gain that the trace has predicted needs less proof.
_CONFIDENCE, _CONFIDENCE_IF_PREDICTED, _CONFIDENCE_TO_GIVE_UP = 0.999, 0.99, 0.8
_FEWEST_PAIRS, _MOST_PAIRS, _PATIENCE_S = 4, 40, 8
_GOOD_ENOUGH = 0.03  # a standard error of the speed-up
_MOST_FRUITLESS_STARTS = 3


@dataclass(eq=False)
class Trial:
    """`new` has the changes that `setup` has and `base` lacks. The last of them gives the trial its name."""

    base: Setup
    new: tuple[Change, ...]
    is_predicted: bool = False
    status: Status = "timed_out"
    note: str | None = None
    speedup: Estimate | None = None
    results: Results | None = None
    seconds: float = 0
    before: list[Block] = field(default_factory=list)  # the steps that were timed under `base`
    after: list[Block] = field(default_factory=list)

    @property
    def setup(self) -> Setup:
        """All changes that are made in it."""
        return changes.added(self.base, *self.new)

    @property
    def confidence(self) -> float:
        """That of the interval which decides it."""
        return _CONFIDENCE_IF_PREDICTED if self.is_predicted else _CONFIDENCE

    @property
    def has_gained(self) -> bool:
        """Whether the interval excludes no gain, and the gain is worth a line of code."""
        return bool(self.speedup and self.speedup.value >= LEAST_GAIN and self.speedup.bounds(self.confidence)[0] > 1)

    def is_decided(self, pairs: int, seconds: float) -> bool:
        """Say whether to stop timing. For a while a rough figure is refined, and then only a likely gain goes on."""
        if pairs < _FEWEST_PAIRS or pairs >= _MOST_PAIRS or not self.speedup:
            return pairs >= _MOST_PAIRS
        low, high = self.speedup.bounds(_CONFIDENCE_TO_GIVE_UP)
        if seconds > _PATIENCE_S:
            return self.has_gained or low < 1 or self.speedup.value < LEAST_GAIN
        return high < LEAST_GAIN or (self.has_gained and self.speedup.error < _GOOD_ENOUGH)


class Trials:
    """Runs trials, one at a time."""

    def __init__(self, sampler: Sampler) -> None:
        self._sampler = sampler
        self._crashes_by_itself = False  # as a program may whose last lines need the network
        self._trial: Trial | None = None
        self._has_run_changed = False

    def persist(self, action: Callable[[], T]) -> T:
        """Do something, and start the program again if it ends meanwhile through no fault of the change on trial."""
        for _ in range(_MOST_FRUITLESS_STARTS):
            try:
                return action()
            except Finished:
                cause = "the program ends before enough of its steps have run"
            except Crashed as error:
                is_changed = self._trial and set(self._trial.new) <= set(self._sampler.current)
                if is_changed and not (self._crashes_by_itself and self._has_run_changed):
                    raise
                self._crashes_by_itself |= not self._sampler.current
                cause = str(error)
        raise Crashed(cause)

    def _time_in_turns(self, trial: Trial) -> None:
        """The order is A B, B A, A B and so on, and the interval is looked at after every second pair."""
        before, after, began = trial.before, trial.after, time.monotonic()
        while True:
            for order in 1, -1:
                first, second = (trial.base, trial.setup)[::order]
                pair = self.persist(lambda: self._sampler.pair(first, second, trial.base))[::order]  # noqa: B023
                before.append(pair[0])
                after.append(pair[1])
                self._has_run_changed = True
            trial.speedup = self._sampler.workload.paired_speedup(before, after)
            if trial.is_decided(len(before), time.monotonic() - began):
                return

    def _time_in_two_starts(self, trial: Trial) -> None:
        sampler = self._sampler
        trial.before = self.persist(lambda: sampler.sustained(trial.base))
        for again in False, True:
            trial.after = self.persist(lambda: sampler.sustained(trial.setup, again))  # noqa: B023
            self._has_run_changed = True
            trial.speedup = sampler.workload.speedup_between_starts(trial.before, trial.after)
            if trial.has_gained or not trial.speedup or trial.speedup.value < LEAST_GAIN:
                return

    def _differs(self, trial: Trial, with_dropout: bool) -> bool:
        """Another kernel may draw other random numbers. A check that cannot tell that from a fault gives no errors."""
        results = self.persist(lambda: self._sampler.check(trial.setup, with_dropout))
        trial.note = results.difference()
        trial.results = results if trial.note or not (with_dropout and results.has_other_draws) else None
        return trial.note is not None

    def _decide(self, trial: Trial) -> Status:
        if objections := [each.objection for each in trial.new if each.objection]:
            trial.before, trial.note = self.persist(lambda: self._sampler.sustained(trial.base)), objections[0]
            return "differs"
        if changes.at_start(trial.new):
            self._time_in_two_starts(trial)
            return "kept" if trial.has_gained else "no_gain"
        if self._differs(trial, with_dropout=True):
            return "differs"
        if not trial.results and not changes.compiles(trial.setup) and self._differs(trial, with_dropout=False):
            return "differs"
        self._time_in_turns(trial)
        if not trial.has_gained:
            return "no_gain"
        # With no dropout it has to compile again, so only a winner is checked so.
        return "differs" if not trial.results and self._differs(trial, with_dropout=False) else "kept"

    def run(self, trial: Trial) -> None:
        """Fill in a trial's outcome. Only OutOfTime passes through."""
        self._trial, self._has_run_changed, began = trial, False, time.monotonic()
        try:
            trial.status = self._decide(trial)
        except Crashed as error:
            trial.status, trial.note = "failed", str(error)
        except Hung as error:
            trial.note = str(error)
        except OutOfTime:
            trial.note = "the search ended first"
            raise
        finally:
            self._trial, trial.seconds = None, time.monotonic() - began
        if trial.status == "differs" and trial.results:  # a step has run with it, so the weights may be spoilt
            self._sampler.driver.end()
