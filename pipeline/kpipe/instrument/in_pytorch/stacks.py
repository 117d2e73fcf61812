"""Takes samples of the stacks of this process's Python threads. sources/stack_samples.py describes what it gives."""

from __future__ import annotations

import _thread
import gc
import sys
import time
from collections import Counter
from typing import Any

from . import places

_OTHER_THREADS_EVERY = 4  # samples of the main one
_DEEPEST = 300
_WAITS_FOR_AUTOGRAD = "torch/autograd/graph.py", "torch/autograd/__init__.py"
_NOTABLE_COLLECTION_NS = 100_000
_MAY_DEADLOCK = (3, 11) <= sys.version_info < (3, 11, 9)  # if garbage is collected inside sys._current_frames


def current_frames() -> dict[int, Any]:
    """Return the innermost frame of each thread."""
    if not (_MAY_DEADLOCK and gc.isenabled()):
        return sys._current_frames()
    gc.disable()
    try:
        return sys._current_frames()
    finally:
        gc.enable()


def _pythons_threads() -> dict[int, int]:
    """Return the system's id of each thread that Python has started. It makes dummies for the others."""
    known = list(getattr(sys.modules.get("threading"), "_active", {}).items())
    return {ident: each.native_id for ident, each in known if each.native_id and type(each).__name__ != "_DummyThread"}


def _stack(frame: Any) -> tuple[Any, ...]:
    stack: list[Any] = []
    while frame and len(stack) < 3 * _DEEPEST:
        code = frame.f_code
        stack += code.co_filename, code.co_name, frame.f_lineno
        frame = frame.f_back
    return tuple(stack)


def _read(threads: dict[int, int]) -> list[tuple[int, int, tuple[Any, ...]]]:
    """Return each thread's id, instruction and stack. No frame outlives this, as it would keep its tensors alive.

    On a GPU, autograd's thread runs the backward pass. Any Python there goes on top of the stack that waits for it.
    """
    found, frames = [], current_frames()
    del frames[_thread.get_ident()]
    for ident in frames.keys() & threads.keys():
        stack = _stack(frames[ident])
        if len(frames) > 1 and stack[0].endswith(_WAITS_FOR_AUTOGRAD):
            autograds = frames.keys() - threads.keys() - _pythons_threads().keys()
            stack = _stack(frames[min(autograds)] if autograds else None) + stack
        found.append((threads[ident], frames[ident].f_lasti, stack))
    return found


class Stacks:
    """The samples that are yet to be written. Each frame and each stack is written once, and then has a number."""

    def __init__(self, main_ident: int, main_tid: int) -> None:
        self._main = {main_ident: main_tid}
        self._frames: dict[tuple[Any, ...], int] = {}
        self._stacks: dict[tuple[Any, ...], int] = {}
        self._new: dict[str, list[Any]] = {"frames": [], "stacks": [], "samples": []}
        self._last: dict[int, tuple[int, int, int]] = {}  # each thread's time, instruction and stack
        self._rounds = self._collecting_since = 0
        self._collections: list[tuple[int, int]] = []
        self._moves: Counter[int] = Counter()

    def on_collection(self, phase: str, details: object) -> None:
        """Note the garbage collector's longer runs. It holds the GIL, so no sample can see them."""
        now = time.time_ns()
        if phase == "start":
            self._collecting_since = now
        elif self._collecting_since and now - self._collecting_since > _NOTABLE_COLLECTION_NS:
            self._collections.append((self._collecting_since, now))

    def _frame_number(self, frame: tuple[Any, ...]) -> int:
        if frame not in self._frames:
            self._frames[frame] = len(self._frames)
            self._new["frames"].append([*places.describe(frame[0]), frame[1], frame[2] or 0])
        return self._frames[frame]

    def _number(self, stack: tuple[Any, ...]) -> int:
        if stack not in self._stacks:
            self._stacks[stack] = len(self._stacks)
            self._new["stacks"].append([self._frame_number(stack[at : at + 3]) for at in range(0, len(stack), 3)])
        return self._stacks[stack]

    def sample(self) -> None:
        """Give each thread's time since its last sample to the stack that it has now."""
        self._rounds += 1
        threads = self._main
        if not self._rounds % _OTHER_THREADS_EVERY:
            threads = _pythons_threads() | threads
        now = time.time_ns()
        for tid, instruction, stack in _read(threads):
            number = self._number(stack)
            if last := self._last.get(tid):
                self._new["samples"].append((tid, last[0], now, number))
                self._moves[tid] += last[1:] != (instruction, number) and tid not in self._main.values()
            self._last[tid] = now, instruction, number

    def take(self) -> tuple[dict[str, list[Any]], bool]:
        """Return what is new, and whether a thread other than the main one has been running Python meanwhile."""
        new, self._new = self._new, {key: [] for key in self._new}
        new["collections"], self._collections = self._collections, []
        is_contended = 4 * _OTHER_THREADS_EVERY * max(self._moves.values(), default=0) > self._rounds
        self._moves, self._rounds = Counter(), 0
        return new, is_contended
