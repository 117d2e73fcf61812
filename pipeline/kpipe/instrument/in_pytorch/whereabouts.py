"""Looks at the user's own code: the lines that are running, their variables, and the text of its files."""

from __future__ import annotations

import ast
import inspect
import linecache
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from types import FrameType
from typing import Any

from . import places


@dataclass(frozen=True)
class Place:
    """A line of the user's code."""

    file: str
    line: int

    def _statement(self) -> ast.stmt | None:
        around = (each for each in statements(self.file) if each.lineno <= self.line <= (each.end_lineno or 0))
        return max(around, key=lambda each: each.lineno, default=None)

    @property
    def first(self) -> str:
        """Where its statement begins."""
        return f"{places.describe(self.file)[1]}:{getattr(self._statement(), 'lineno', self.line)}"

    @property
    def last(self) -> str:
        """Where its statement ends."""
        return f"{places.describe(self.file)[1]}:{getattr(self._statement(), 'end_lineno', self.line)}"

    def __str__(self) -> str:
        return f"{places.describe(self.file)[1]}:{self.line}"


@cache
def statements(file: str) -> list[ast.stmt]:
    """Return a file's statements, at any depth."""
    return [each for each in ast.walk(ast.parse("".join(linecache.getlines(file)))) if isinstance(each, ast.stmt)]


def frames() -> Iterator[FrameType]:
    """Yield the frames that are running, innermost first."""
    frame: FrameType | None = sys._getframe(1)
    while frame:
        yield frame
        frame = frame.f_back


def is_users(frame: FrameType) -> bool:
    """Say whether a frame runs the user's own code."""
    return places.describe(frame.f_code.co_filename)[0] == places.OWN


def here() -> Place | None:
    """Return the user's innermost line that is running."""
    return next((Place(each.f_code.co_filename, each.f_lineno) for each in frames() if is_users(each)), None)


def callers() -> list[str]:
    """Return the modules whose code is running inside that line."""
    found = []
    for frame in frames():
        if is_users(frame):
            break
        found.append(frame.f_globals.get("__name__", ""))
    return found


def is_called_directly() -> bool:
    """Say whether only PyTorch lies between here and that line."""
    roles = (places.describe(each.f_code.co_filename)[0] for each in frames())
    return next((role for role in roles if role != places.PLUMBING), None) == places.OWN


def variables(frame: FrameType) -> dict[str, Any]:
    """Return a frame's variables. Before Python 3.13 a function would keep a copy, and so its tensors, alive."""
    found = dict(frame.f_locals)
    if (
        frame.f_code.co_flags & inspect.CO_OPTIMIZED
        and sys.version_info < (3, 13)
        and not (sys.getprofile() or sys.gettrace())
    ):
        frame.f_locals.clear()
    return found


def mentions(pattern: str) -> bool:
    """Say whether any of the user's files that have been imported has a match of a regular expression."""
    files = (inspect.getattr_static(each, "__file__", None) for each in list(sys.modules.values()))
    own = (each for each in files if isinstance(each, str) and places.describe(each)[0] == places.OWN)
    return any(re.search(pattern, line) for each in own if each.endswith(".py") for line in linecache.getlines(each))
