"""Finds the out-of-memory error of which a process dies.

Python keeps an error that nobody catches. Launchers such as Hydra and `torch.multiprocessing.spawn` do catch it, report
it and call `sys.exit`, so that function is wrapped.
"""

from __future__ import annotations

import functools
import multiprocessing.process
import sys
from typing import Any

import torch

_CHILD_PROCESS = multiprocessing.process.BaseProcess._bootstrap.__code__  # type: ignore[attr-defined]
_LONGEST_CHAIN = 10  # of errors that caused each other
_ended_with: BaseException | None = None


def _is_failure(status: object) -> bool:
    return status != 0 if isinstance(status, int) else status is not None


def _out_of_memory_behind(error: BaseException | None) -> BaseException | None:
    """Return the error itself if it is one of memory, or else such an error that led to it."""
    for _ in range(_LONGEST_CHAIN):
        if error is None or isinstance(error, torch.cuda.OutOfMemoryError):
            return error
        is_failing_exit = isinstance(error, SystemExit) and _is_failure(error.code)
        error = error.__context__ if is_failing_exit else error.__cause__
    return None


class _Exit:
    """Lives for as long as the traceback of one call of `sys.exit`, and then keeps the error if the process is ending.

    A program may catch the exit and go on. The error must not outlive it then, as it holds the failed step's tensors.
    """

    def __init__(self, error: BaseException) -> None:
        self._error = error

    def __del__(self) -> None:
        global _ended_with
        caught_in = sys._getframe().f_back
        if caught_in is None or caught_in.f_code is _CHILD_PROCESS:
            _ended_with = self._error


def watch_exits() -> None:
    """Have `sys.exit` note the error that the program is handling when it gives up."""
    real_exit = sys.exit

    @functools.wraps(real_exit)
    def noting_exit(status: Any = None, /) -> Any:
        if _is_failure(status) and (error := _out_of_memory_behind(sys.exc_info()[1])):
            _kept_by_the_traceback = _Exit(error)
        real_exit(status)

    sys.exit = noting_exit


def out_of_memory() -> BaseException | None:
    """Return the error of memory that is ending this process, if there is one."""
    being_raised = sys.exc_info()[1]  # a child of multiprocessing cleans up before it handles its error
    return _ended_with or _out_of_memory_behind(being_raised or getattr(sys, "last_value", None))
