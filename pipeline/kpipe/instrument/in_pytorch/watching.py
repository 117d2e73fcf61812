"""Calls back when chosen functions of PyTorch start or return.

Hooks and patches would be seen by torch.compile, and so change what it compiles. The interpreter's own events are not.
Since Python 3.12 those can be had for single functions, which costs next to nothing. Before that they come for every
call, which slows the whole program, so there they are asked for as briefly as can be.
"""

from __future__ import annotations

import inspect
import sys
import time
from collections.abc import Callable, Iterator
from types import CodeType, FrameType, FunctionType
from typing import Any

import torch

from .log import CannotRecord

_MONITORING: Any = getattr(sys, "monitoring", None)
IS_FREE = _MONITORING is not None
_TOOL_IDS = 4, 3, 5, 2  # those least likely to be wanted by a debugger or a profiler come first
_CALLS_BETWEEN_CHECKS = 100_000
_PATIENCE_S = 60  # for which a program is slowed while none of the functions is called


def _code_in(thing: Any) -> Iterator[CodeType]:
    """Yield the code of a function or of a class's methods, with that of the functions inside them."""
    code = thing if isinstance(thing, CodeType) else getattr(inspect.unwrap(thing), "__code__", None)
    if code:
        yield code
    inner = code.co_consts if code else vars(thing).values() if isinstance(thing, type) else ()
    for each in inner:
        if isinstance(each, (CodeType, FunctionType, property)):
            yield from _code_in(getattr(each, "fget", each))


def hide_from_compiler() -> None:
    """Keep torch.compile from compiling this package's callbacks, as it would before Python 3.12."""
    frames = torch._C._dynamo.eval_frame
    modules = [module for name, module in list(sys.modules.items()) if name.startswith(f"{__package__}.")]
    own = [each for module in modules for each in vars(module).values() if inspect.getmodule(each) is module]
    for code in (code for each in own for code in _code_in(each)):
        if hasattr(frames, "set_code_exec_strategy"):  # since PyTorch 2.7. It covers all that they call, too
            skip = frames._FrameAction.SKIP
            frames.set_code_exec_strategy(code, frames._FrameExecStrategy(skip, skip))
        else:
            frames.skip_code(code)


class Watcher:
    """The functions that are being watched. What a callback raises goes to `on_failure`, and the program goes on."""

    def __init__(self, on_failure: Callable[[Exception], None]) -> None:
        self._on_failure = on_failure
        # By the id of a function's code, since hashing code is slow.
        self._watched: dict[int, tuple[CodeType, str, Callable[[FrameType], None]]] = {}
        self._tool: int | None = None
        self._other_calls, self._waiting_since = 0, 0.0
        self._knows_compiler = self._is_paused = False
        self.is_on = False

    def start(self) -> None:
        """Begin to watch: all threads since Python 3.12, and the current one before that."""
        if IS_FREE:
            self._tool = next((tool for tool in _TOOL_IDS if _MONITORING.get_tool(tool) is None), None)
            if self._tool is None:
                raise CannotRecord("other tools use all the ids of sys.monitoring")
            _MONITORING.use_tool_id(self._tool, "kpipe")
            _MONITORING.register_callback(self._tool, _MONITORING.events.PY_START, self._on_start)
            _MONITORING.register_callback(self._tool, _MONITORING.events.PY_RETURN, self._on_return)
            for code, event, _ in self._watched.values():
                self._ask_for(code, event)
        elif sys.getprofile():
            raise CannotRecord("the program runs a Python profiler, and before Python 3.12 there can be only one")
        else:
            self._spare_the_compiler()
            sys.setprofile(self._on_event)
        self.is_on = True

    def _ask_for(self, code: CodeType, event: str | None) -> None:
        if self._tool is not None:
            events = {"call": _MONITORING.events.PY_START, "return": _MONITORING.events.PY_RETURN, None: 0}
            _MONITORING.set_local_events(self._tool, code, events[event])

    def watch(self, function: Any, event: str, callback: Callable[[FrameType], None]) -> None:
        """Call back with the function's frame at each "call" of it, or at each "return" from it."""
        self._watched[id(function.__code__)] = function.__code__, event, callback
        self._ask_for(function.__code__, event)

    def forget(self, function: Any) -> None:
        """Stop watching one function."""
        self._watched.pop(id(function.__code__), None)
        self._ask_for(function.__code__, None)

    def stop(self) -> None:
        """Stop watching for good."""
        for code, _, _ in self._watched.values():
            self._ask_for(code, None)
        if self._tool is not None:
            _MONITORING.free_tool_id(self._tool)
        elif sys.getprofile() == self._on_event:
            sys.setprofile(None)
        self._watched, self._tool, self.is_on = {}, None, False

    def _spare_the_compiler(self) -> None:
        """Pause while torch.compile works, which would otherwise take five times as long."""
        handler = getattr(sys.modules.get("torch._dynamo.callback"), "callback_handler", None)
        if handler and not self._knows_compiler:
            handler.register_start_callback(self._pause)
            handler.register_end_callback(self._resume)
            self._knows_compiler = True

    def _pause(self, *_: object) -> None:
        if sys.getprofile() == self._on_event:
            sys.setprofile(None)
            self._is_paused = True

    def _resume(self, *_: object) -> None:
        if self._is_paused and self.is_on:
            self._other_calls, self._is_paused = 0, False
            sys.setprofile(self._on_event)

    def _check_patience(self) -> None:
        self._spare_the_compiler()
        if self._other_calls == _CALLS_BETWEEN_CHECKS:
            self._waiting_since = time.monotonic()
        elif not self.is_on:  # another thread has stopped the watching
            sys.setprofile(None)
        elif time.monotonic() > self._waiting_since + _PATIENCE_S:
            raise CannotRecord(f"no step came in {_PATIENCE_S} s, and waiting slows a Python before 3.12")

    def _on_start(self, code: CodeType, offset: int) -> None:
        self._on_event(sys._getframe(1), "call", None)

    def _on_return(self, code: CodeType, offset: int, value: object) -> None:
        self._on_event(sys._getframe(1), "return", None)

    def _on_event(self, frame: FrameType, event: str, argument: object) -> None:
        try:
            if watched := self._watched.get(id(frame.f_code)):
                if event == watched[1]:
                    self._other_calls = 0
                    watched[2](frame)
            else:
                self._other_calls += 1
                if not self._other_calls % _CALLS_BETWEEN_CHECKS:
                    self._check_patience()
        except Exception as error:
            self._on_failure(error)
