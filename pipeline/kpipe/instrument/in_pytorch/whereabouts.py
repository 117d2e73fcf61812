"""Finds the name that the user's code has for an object, and the line that gives it that name."""

from __future__ import annotations

import ast
import dis
import inspect
import linecache
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from types import FrameType, ModuleType
from typing import Any

import torch

from . import places


@dataclass(frozen=True)
class Place:
    """A line of the user's code."""

    file: str
    line: int

    def _statement(self) -> ast.stmt | None:
        around = (each for each in _statements(self.file) if each.lineno <= self.line <= (each.end_lineno or 0))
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
def _statements(file: str) -> list[ast.stmt]:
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


def as_code(path: str) -> str:
    """Return the attributes and indices that lead along a module's path."""
    return re.sub(r"\.(\d+)(?=\.|$)", r"[\1]", f".{path}") if path else ""


def _path_to(target: Any, holder: Any) -> str | None:
    if holder is target:
        return ""
    if issubclass(type(holder), torch.nn.Module):
        return next((as_code(path) for path, each in holder.named_modules() if each is target), None)
    return None


def _names(target: Any, frame: FrameType) -> Iterator[tuple[bool, str, str]]:
    """Yield each variable, or attribute of one, that holds the target, with the path from there."""
    for name, value in variables(frame).items():
        if (path := _path_to(target, value)) is not None:
            yield False, name, path
        elif not issubclass(type(value), ModuleType):
            attributes = {}
            with suppress(Exception):  # a proxy may fail at any question
                attributes = dict(vars(value))
            for attribute, inner in attributes.items():
                if (path := _path_to(target, inner)) is not None:
                    yield True, f"{name}.{attribute}", path


def _assignment(name: str, frame: FrameType) -> Place | None:
    """Return the last statement that has assigned to a name. Any method may have set an attribute of `self`."""
    code, is_attribute = frame.f_code, name.startswith("self.")
    own_lines = {line for _, line in dis.findlinestarts(code) if line and line < frame.f_lineno}
    lines = [
        statement.lineno
        for statement in _statements(code.co_filename)
        if isinstance(statement, (ast.Assign, ast.AnnAssign)) and (is_attribute or statement.lineno in own_lines)
        for node in ast.walk(statement)
        if isinstance(getattr(node, "ctx", None), ast.Store) and ast.unparse(node) in (name, name.partition(".")[0])
    ]
    return Place(code.co_filename, max(lines)) if lines else None


def named(target: Any) -> tuple[str, Place] | None:
    """Return the simplest expression for an object in the running functions, and the line from which it holds."""
    found = [
        ((is_attribute, len(path)), name + path, place)
        for frame in filter(is_users, frames())
        for is_attribute, name, path in _names(target, frame)
        if (place := _assignment(name, frame))
    ]
    return min(found, key=lambda each: each[0])[1:] if found else None
