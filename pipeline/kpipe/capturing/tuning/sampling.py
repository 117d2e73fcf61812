"""Runs blocks of steps under given changes, warms each setup up first, and keeps all that has been measured."""

import math
from collections import defaultdict
from dataclasses import replace

import numpy as np

from kpipe.capturing.tuning import changes
from kpipe.capturing.tuning.changes import Change, Setup
from kpipe.capturing.tuning.driver import Crashed, Driver, Finished
from kpipe.capturing.tuning.results import Results
from kpipe.capturing.tuning.timing import Block, Workload, cycle
from kpipe.instrument.in_pytorch.tuning.orders import Order, Report

_BLOCK_S, _SURVEY_S, _SUSTAINED_S, _LONGEST_CYCLE_S = 0.2, 1.5, 3, 3
_FEWEST_SURVEYED, _SUSTAINED_PARTS, _FEWEST_PARTS = 3, 6, 3
_NOTABLE_BACKLOG = 0.02  # of a step
_STEPS_TO_REPLAY_A_GRAPH = 2  # after the one that has compiled
_PATIENCE, _LEAST_PATIENCE_S = 20, 10  # times what an order should take, before it is taken to hang
_ENDLESS = 10**9
_BLOCKS_IN_A_START = 8  # at least, once the program's length is known


def _is_surveyed(calls: list[int], seconds: float) -> bool:
    """Steps that are unlike each other may turn out to be a cycle, which takes two rounds to show."""
    is_in_doubt = len(set(calls)) > 1 and cycle(calls) == 1
    return len(calls) >= _FEWEST_SURVEYED and seconds >= (2 * _LONGEST_CYCLE_S if is_in_doubt else _SURVEY_S)


class Sampler:
    """Any method may raise what the Driver does. Called again, it then starts the program again."""

    def __init__(self, driver: Driver, compile_limit_s: float) -> None:
        self.driver, self._compile_limit_s = driver, compile_limit_s
        self.workload = Workload()
        self.current: Setup = ()  # under which the program last ran
        self.warm_up_ns: defaultdict[frozenset[Change], float] = defaultdict(float)
        self.last: Report = Report()  # of the rank that was slowest
        self._blocks: defaultdict[frozenset[Change], list[Block]] = defaultdict(list)
        self._sustained: defaultdict[frozenset[Change], list[Block]] = defaultdict(list)
        self._warm: set[tuple[int, frozenset[Change]]] = set()
        self._first_warmed_in: dict[frozenset[Change], int] = {}
        self._last_work: dict[tuple[int, frozenset[Change]], float] = {}
        self._step_s: dict[frozenset[Change], float] = {}
        self._has_backlog: dict[frozenset[Change], bool] = {}
        self._start = self._steps_in_start = 0
        self._has_workers = False
        self._most_steps = _ENDLESS  # in a block, so that a short program has room for several

    # Orders

    def _carry_out(self, setup: Setup, order: Order, least_steps: int | None = None) -> tuple[Block, list[Report]]:
        """If the program ends first, `least_steps` will do."""
        self.current, key = setup, frozenset(setup)
        if (start := self.driver.prepare(setup)) != self._start:
            self._start, self._steps_in_start = start, 0
        usual_s = max(self._step_s.values(), default=math.inf) * (order.steps + 10 * order.checks)
        limit_s = _LEAST_PATIENCE_S + _PATIENCE * usual_s + self._compile_limit_s * changes.compiles(setup)
        if (start, key) not in self._warm:  # a first step may load much, or compile the program's own code
            limit_s += self.driver.start_s or 0
        try:
            reports = self.driver.carry_out(replace(order, changes=changes.described(setup)), limit_s)
        except Finished:  # with no report, as a rank does that another process has spawned
            reports = [Report()]
        self._steps_in_start += (done := min(len(report.times_ns) for report in reports))
        if done < order.steps:
            self._most_steps = max(1, (self._steps_in_start + (0 if done else order.steps // 2)) // _BLOCKS_IN_A_START)
        if done < (least_steps or order.steps):
            raise Finished
        self.last = slowest = max(reports, key=lambda report: sum(report.times_ns))
        times_ns, work, calls = np.array([slowest.times_ns, slowest.work, slowest.calls], float)
        peak = max((report.peak_memory_bytes or 0 for report in reports), default=0) or None
        gpus = sorted({report.gpu for report in reports if report.gpu})
        is_new = np.diff(work, prepend=self._last_work.get((start, key), work[0])) != 0
        self._last_work[start, key] = work[-1]
        block = Block(start, times_ns, work, calls, slowest.start_ns + np.cumsum(times_ns), is_new, gpus, peak)
        self.workload.note_work(block)
        block.most_work = float(work.max())
        self._has_workers |= bool(slowest.loader_workers)
        self._has_backlog[key] = slowest.backlog_ns > _NOTABLE_BACKLOG * float(block.times_ns.mean())
        return block, reports

    def _note_warm_up(self, setup: Setup, ns: float) -> None:
        """Only a setup's first start counts, since later ones find the compiler's cache filled."""
        if self._first_warmed_in.setdefault(frozenset(setup), self._start) == self._start:
            self.warm_up_ns[frozenset(setup)] += ns

    def _warm_up(self, setup: Setup) -> None:
        """Run single steps until nothing is compiled any more."""
        self.current, key, calm, times_ns = setup, frozenset(setup), 0, []
        if (self.driver.prepare(setup), key) in self._warm:
            return
        while calm < (_STEPS_TO_REPLAY_A_GRAPH if changes.compiles(setup) else 1):
            block, reports = self._carry_out(setup, Order([], 1))
            calm = 0 if changes.compiles(setup) and any(each.has_compiled for each in reports) else calm + 1
            times_ns.append(float(block.times_ns.sum()))
        self._step_s.setdefault(key, times_ns[-1] / 1e9)
        self._note_warm_up(setup, max(0, sum(times_ns) - len(times_ns) * times_ns[-1]))
        self._warm.add((self._start, key))

    def _timed(
        self, setup: Setup, steps: int, settling: int, order: Order | None = None, least_steps: int | None = None
    ) -> Block:
        """Return steps in which none of the changes compiled anything, without the first few."""
        while True:
            self._warm_up(setup)
            block, reports = self._carry_out(
                setup, replace(order or Order([], 0), steps=steps + settling), least_steps and least_steps + settling
            )
            if not (changes.compiles(setup) and any(each.has_compiled for each in reports)):
                self.workload.note_times(block)
                self._step_s[frozenset(setup)] = self._usual_s(block)
                return block.part(slice(settling, None))
            self._note_warm_up(setup, float(block.times_ns.sum() - len(block.times_ns) * block.times_ns.min()))

    def _usual_s(self, block: Block) -> float:
        usual = self.workload.usual(block).times_ns
        return float(usual.mean() if len(usual) else block.times_ns.min()) / 1e9

    def _steps_for(self, setup: Setup, seconds: float, most: float) -> int:
        self._warm_up(setup)
        steps, length = min(most, seconds / self._step_s[frozenset(setup)]), self.workload.cycle
        return length * max(1, round(steps / length))

    # What trials ask for

    def survey(self, setup: Setup, proposed: list[str]) -> list[Change]:
        """Watch ever longer blocks for a moment, and return the changes that apply. A program may end meanwhile."""
        calls, seconds, offers = list[int](), 0.0, None
        try:
            while not _is_surveyed(calls, seconds):
                order = Order([], 0, surveys=True, proposed=proposed)
                block = self._timed(setup, max(_FEWEST_SURVEYED - 1, len(calls) // 2), 0, order)
                calls += block.calls.tolist()
                seconds, offers = seconds + block.times_ns.sum() / 1e9, self.last.offers
        except Finished:
            if offers is None:
                raise
        if not setup and seconds * (length := cycle(calls)) / len(calls) < _LONGEST_CYCLE_S:
            self.workload.cycle = length
        return [Change.offered(*each) for each in offers or []]

    def check(self, setup: Setup, with_dropout: bool = True) -> Results:
        """Compare the results under a setup with the unchanged program's, in one step or one cycle of them."""
        _, reports = self._carry_out(setup, Order([], self.workload.cycle, checks=True, with_dropout=with_dropout))
        found = Results([check for report in reports for check in report.checks])
        if not any(check["error"] for check in found.checks):
            raise Crashed("the models gave no numbers that could be compared")
        if with_dropout:
            self._note_warm_up(setup, found.warm_up_ns / len(reports))
        if not changes.compiles(setup):
            self._warm.add((self._start, frozenset(setup)))
            self._step_s.setdefault(frozenset(setup), max(self._step_s.values()))
        return found

    def pair(self, first: Setup, second: Setup, pace: Setup) -> tuple[Block, Block]:
        """Time two setups one right after the other, for as many steps as fill a block under `pace`."""
        for setup in first, second:
            self._warm_up(setup)
        steps = self._steps_for(pace, _BLOCK_S, self._most_steps)
        if workers := self.last.loader_workers:  # they deliver in bursts
            steps = max(steps, self._steps_for(pace, 5 * _BLOCK_S, min(2 * workers, self._most_steps)))
        blocks = []
        for setup in first, second:
            # The GPU begins a block with nothing to do, which matters if the host otherwise runs ahead of it.
            settling = steps > 3 or self._has_backlog[frozenset(setup)]
            blocks.append(self._timed(setup, steps, int(settling and self.workload.cycle == 1)))
        for setup, block in zip((first, second), blocks, strict=True):
            self._blocks[frozenset(setup)].append(block)
        return blocks[0], blocks[1]

    def sustained(self, setup: Setup, again: bool = False) -> list[Block]:
        """Time a setup with no pause, for long enough to use up what a loader has made ahead."""
        key = frozenset(setup)
        if again or not self._sustained[key]:
            steps = self._steps_for(setup, _SUSTAINED_S / _SUSTAINED_PARTS, self._most_steps)
            if (workers := self.last.loader_workers) and self.workload.cycle == 1:
                steps = min(workers * math.ceil(steps / workers), self._most_steps, 8 * steps)
            settling = steps * (3 if workers else 1)
            block = self._timed(setup, _SUSTAINED_PARTS * steps, settling, least_steps=_FEWEST_PARTS * steps)
            starts = range(0, len(block.work) - steps + 1, steps)
            self._sustained[key] += [block.part(slice(at, at + steps)) for at in starts]
        return list(self._sustained[key])

    def should_sustain(self, setup: Setup) -> bool:
        """Say whether a setup that is kept should also be timed so. Long steps do not feel the pauses."""
        return self._has_workers or self._step_s[frozenset(setup)] < _SUSTAINED_S / _SUSTAINED_PARTS

    def blocks_of(self, setup: Setup) -> list[Block]:
        """Return the best evidence on a setup's step."""
        return self._sustained[frozenset(setup)] or self._blocks[frozenset(setup)]

    def ratio_of_steps(self, setup: Setup) -> float | None:
        """Return the unchanged step's time divided by the step's time under a setup."""
        before, after = (self.workload.step(self.blocks_of(each)) for each in ((), setup))
        return before.value / after.value if before and after else None
