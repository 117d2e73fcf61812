"""Finds out whether a loader with no workers depends on state that changes during an epoch.

Each worker would get its own copy of that state in each epoch. A generator of the dataset's would then repeat its
numbers, a count or a cache would be lost, and what the training loop writes would not arrive. An open file would be
moved by all workers at once.
"""

from __future__ import annotations

import dis
import inspect
import io
import pickle
import random
import sys
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from types import CodeType, FrameType
from typing import Any

import torch

from .. import whereabouts

_DEEPEST, _MOST_ITEMS_ENTERED, _MOST_ITEMS_COMPARED = 4, 8, 10_000
_MOST_DATASETS = 8  # a program may make one in every step
_COMPARED_AFTER = 1, 2, 3, 4, 8, 16, 32, 64  # batches
_PLAIN = type(None), int, float, str, bytes
_CONTAINERS = list, tuple, set, deque, dict
_ABSENT = object()


def _identity(value: Any) -> Any:
    return value if isinstance(value, _PLAIN) and value == value else id(value)  # NaN equals nothing


def _items(container: Any) -> Any:
    return dict.values(container) if isinstance(container, dict) else container


def _content(value: Any) -> Any:
    """Return something that is different once an object has changed in place."""
    numpy = sys.modules.get("numpy")
    if isinstance(value, _CONTAINERS):
        return len(value), [_identity(each) for each in islice(_items(value), _MOST_ITEMS_COMPARED)]
    if isinstance(value, torch.Tensor):
        return None if value.is_shared() else value._version  # workers see shared memory as it is
    if numpy and type(value) is numpy.ndarray:
        return value.flat[:: 1 + value.size // _MOST_ITEMS_COMPARED].tobytes()
    if isinstance(value, torch.Generator):
        return None if value is torch.default_generator else value.get_state().tolist()
    if isinstance(value, random.Random) or type(value).__module__.startswith("numpy.random"):
        return pickle.dumps(value)
    if isinstance(value, io.IOBase):
        return value.tell() if value.readable() else None
    if isinstance(value, Iterator):
        return object()  # its position cannot be seen, and code that names one moves it
    if inspect.getattr_static(value, "cache_info", None):
        return value.cache_info().currsize
    return None


def _value_of(read: Callable[[], Any]) -> Any:
    with suppress(Exception):  # a file may have been closed
        return read()


class _State:
    """What the user's functions name while they make a batch: their arguments, globals, and attributes of those.

    It is collected as the first batch calls them. So it lacks what they create on first use, as each worker would too.
    """

    def __init__(self) -> None:
        self._functions: set[CodeType] = set()
        self._parts: list[tuple[str, Callable[[], Any]]] = []  # each in words, with what reads it
        self._last: list[Any] = []
        self._epoch: Callable[[], Any] = lambda: None  # gives the fetcher of the last comparison, while that lives
        self.batches = 0

    def _add(self, name: str, read: Callable[[], Any], code: CodeType) -> None:
        place = whereabouts.Place(code.co_filename, code.co_firstlineno)
        self._parts.append((f"`{name}` in {code.co_name}() at {place}", read))

    def _add_variable(self, name: str, read: Callable[[], Any], code: CodeType, depth: int) -> None:
        if (value := read()) is not _ABSENT:
            self._add(name, lambda: _identity(read()), code)
            self._add_value(name, value, code, depth)
            for each in getattr(value, "__dict__", {}).values():
                if isinstance(each, io.IOBase):  # an archive reads through a file that the user's code does not name
                    self._add_value(name, each, code, depth)

    def _add_value(self, name: str, value: Any, code: CodeType, depth: int) -> None:
        if isinstance(value, _PLAIN) or depth > _DEEPEST:
            return
        self._add(name, partial(_content, value), code)
        if isinstance(value, _CONTAINERS):
            for each in islice(_items(value), _MOST_ITEMS_ENTERED):
                self._add_value(name, each, code, depth + 1)
        for attribute in code.co_names:
            read = partial(inspect.getattr_static, value, attribute, _ABSENT)
            self._add_variable(f"{name}.{attribute}", read, code, depth + 1)

    def note_call(self, frame: FrameType, *_: object) -> None:
        """Add what a function names. This is a function for `sys.settrace`."""
        if (code := frame.f_code) in self._functions or not whereabouts.is_users(frame):
            return
        self._functions.add(code)
        with suppress(Exception):  # a proxy may fail at any question
            for name, value in frame.f_locals.items():
                if not isinstance(value, Iterator) or name in code.co_freevars:  # a comprehension is given its own
                    self._add_value(name, value, code, 0)
            for name in sorted({each.argval for each in dis.get_instructions(code) if "GLOBAL" in each.opname}):
                self._add_variable(name, partial(frame.f_globals.get, name, _ABSENT), code, 0)

    def change(self, fetcher: Any) -> str | None:
        """Name what has changed since the last call in this epoch. Each epoch has its own fetcher."""
        if any("get_worker_info" in code.co_names for code in self._functions):  # it is written for workers
            return None
        before = self._last if self._epoch() is fetcher else []
        self._last, self._epoch = [_value_of(read) for _, read in self._parts], weakref.ref(fetcher)
        return next((name for (name, _), old, new in zip(self._parts, before, self._last) if old != new), None)


def watch(on_change: Callable[[Any, str], None]) -> None:
    """From now on, call back with a dataset and the name of what has changed between two of its batches."""
    fetcher_class = torch.utils.data._utils.fetch._MapDatasetFetcher  # all that workers would take over
    original, states = fetcher_class.fetch, dict[int, _State]()

    def fetch(fetcher: Any, indices: Any) -> Any:
        if len(states) < _MOST_DATASETS:
            states.setdefault(id(fetcher.dataset), _State())
        if torch.utils.data.get_worker_info() or not (state := states.get(id(fetcher.dataset))):
            return original(fetcher, indices)
        state.batches, tracer = state.batches + 1, sys.gettrace()
        sys.settrace(state.note_call if state.batches == 1 else tracer)
        try:
            batch = original(fetcher, indices)
        finally:
            sys.settrace(tracer)
        if state.batches in _COMPARED_AFTER and (name := state.change(fetcher)):
            on_change(fetcher.dataset, name)
        return batch

    fetcher_class.fetch = fetch
