"""Carries out the actions of plan.py. One that lasts for several steps is a generator, which yields to await each."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Iterator
from functools import singledispatch
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from . import profiling, sampling, watching
from .boundaries import has_gpu
from .plan import Action, Collect, End, Follow, Name, Replay, SaveTrace, Skip, Time, Tune

if TYPE_CHECKING:
    from .program import Program

# Generation begins with a prefill, and it takes two more passes to show which shapes grow with the cache.
_NAMED_WITHOUT_TRAINING = 3
_MANY_STEPS, _FEW_STEPS, _FEWEST_STEPS = 100, 5, 3
_LONGEST_WAIT_S = 20  # for long steps, and for training to begin
_FEWEST_TIMED = 10
_WAIT_FOR_RANKS_S = 120
_ENDED_BY_KPIPE = 3  # not 0, so that a script around the program does not go on to its next command


@singledispatch
def perform(action: Action, program: Program) -> Iterator[None] | None:
    """Do an action in the program, which is between two steps."""
    raise NotImplementedError(action)


@perform.register(Skip)
def _skip(action: Skip, program: Program) -> Iterator[None]:
    for _ in range(action.steps):
        yield


@perform.register(Name)
def _name(action: Name, program: Program) -> Iterator[None]:
    windows = program.windows
    if program.boundary.number == 0 and not program.boundary.trains and torch.is_grad_enabled():
        yield  # this is probably the first step of training, which is unlike the others
    while not (obstacle := windows.obstacle()):
        steps = 1 if program.boundary.trains else max(2, _NAMED_WITHOUT_TRAINING - program.boundary.number)
        windows.open(program.boundary.frame, action.with_kernels)
        while windows.is_open and windows.steps < steps:
            yield
        windows.close()
        if not windows.was_spoilt:
            return
    program.log.write(obstacle=obstacle)


def _is_enough(action: Collect, steps: int, seconds: float, expects_training: bool) -> bool:
    if seconds >= _LONGEST_WAIT_S:
        return steps >= _FEWEST_STEPS
    if expects_training:
        return False
    return (steps >= _MANY_STEPS and seconds >= action.least_s) or (steps >= _FEW_STEPS and seconds >= action.most_s)


@perform.register(Collect)
def _collect(action: Collect, program: Program) -> Iterator[None]:
    if not watching.IS_FREE and not program.tracer and not program.boundaries.expects_training:
        # Counting the steps would slow them, so the capture is left to wait by the clock.
        program.wait_s = min(max(action.most_s, _FEWEST_STEPS * program.last_step_s), 3 * _LONGEST_WAIT_S)
        return
    steps, total_s, longest_s = 0, 0.0, 0.0
    while True:
        # The longest step may have compiled, so it counts as a usual one.
        seconds = (total_s - longest_s) * steps / max(1, steps - 1)
        if _is_enough(action, steps, seconds, program.boundaries.expects_training):
            break
        yield
        steps, total_s, longest_s = steps + 1, total_s + program.last_step_s, max(longest_s, program.last_step_s)
    if not watching.IS_FREE:
        program.wait_s = 0 if program.tracer else action.most_s


@perform.register(Follow)
def _follow(action: Follow, program: Program) -> Iterator[None]:
    while watching.IS_FREE:
        yield


@perform.register(SaveTrace)
def _save_trace(action: SaveTrace, program: Program) -> None:
    sampling.stop()
    program.save_trace(tear_down=True)


class _Stopwatch:
    """Times on the GPU's own timeline, so that nothing has to wait for it before the end."""

    def __init__(self) -> None:
        self._start = self._now()

    @staticmethod
    def _now() -> Any:
        if not has_gpu():
            return time.perf_counter_ns()
        event = torch.cuda.Event(enable_timing=True)
        event.record()
        return event

    def elapsed_ns(self) -> float:
        end = self._now()
        if not has_gpu():
            return float(end - self._start)
        end.synchronize()
        return float(1e6 * self._start.elapsed_time(end))


@perform.register(Time)
def _time(action: Time, program: Program) -> Iterator[None]:
    cupti_remains = program.plan.traces_gpu and has_gpu() and not profiling.can_tear_down()
    if not watching.IS_FREE or cupti_remains:
        return
    stopwatch, began, steps = _Stopwatch(), time.monotonic(), 0
    while steps < action.most_steps and (steps < _FEWEST_TIMED or time.monotonic() < began + action.seconds):
        yield
        steps += 1
        if program.has_own_profiler or sys.gettrace() or sys.getprofile():
            return
        if steps < _FEWEST_TIMED and time.monotonic() > began + _LONGEST_WAIT_S:
            return
    program.log.write(step_ns=stopwatch.elapsed_ns() / steps)


@perform.register(Replay)
def _replay(action: Replay, program: Program) -> Iterator[None]:
    from . import alone, calls  # they need a recent PyTorch, and nothing else does

    with calls.Collector(program.watcher, program.give_up) as collector:
        yield
    program.watcher.stop()
    alone.run(list(collector.calls.values()), action.seconds, program.log.path("replay", ".part"))


@perform.register(Tune)
def _tune(action: Tune, program: Program) -> Iterator[None]:
    from .tuning import holding

    while not program.boundary.ends_step_with(action.sign):
        yield
    program.stop_watching()
    holding.take_over(program.boundary, list(program.boundaries.models.values()))


@perform.register(End)
def _end(action: End, program: Program) -> None:
    """An exception or a signal would have the program tidy up and save, which only takes time."""
    program.log.path("done", "").touch()
    folder, deadline = Path(program.plan.folder), time.monotonic() + _WAIT_FOR_RANKS_S
    while len(list(folder.glob("done-*"))) < action.processes and time.monotonic() < deadline:
        time.sleep(0.02)
    sys.stdout.flush()
    os._exit(_ENDED_BY_KPIPE)
