"""Finds the expression that the user's code has for an object, and the line after which it holds."""

from __future__ import annotations

import ast
import dis
import re
from collections.abc import Iterator
from contextlib import suppress
from types import FrameType, ModuleType
from typing import Any

import torch

from .. import whereabouts
from ..whereabouts import Place

_MOST_ITEMS = 1000  # of a list or a dict that may hold models


def as_code(path: str) -> str:
    """Return the attributes and indices that lead along a module's path."""
    return re.sub(r"\.(\d+)(?=\.|$)", r"[\1]", f".{path}") if path else ""


def _held(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Yield a variable, and then its items or its attributes. A proxy may fail at any question."""
    yield name, value
    with suppress(Exception):
        if type(value) in (list, dict) and len(value) <= _MOST_ITEMS:
            items = enumerate(value) if isinstance(value, list) else value.items()
            yield from [(f"{name}[{key!r}]", each) for key, each in items if type(key) in (int, str)]
        elif not issubclass(type(value), ModuleType):
            yield from [(f"{name}.{key}", each) for key, each in vars(value).items()]


def _expressions(target: Any, frame: FrameType) -> Iterator[str]:
    for variable in whereabouts.variables(frame).items():
        for name, value in _held(*variable):
            if value is target:
                yield name
            elif issubclass(type(value), torch.nn.Module):
                yield from (name + as_code(path) for path, each in value.named_modules() if each is target)


def _sets(statement: ast.AST, expression: str) -> bool:
    """Say whether a statement assigns to an expression, or to what holds it."""
    if not isinstance(statement, (ast.Assign, ast.AnnAssign)):
        return False
    stored = (ast.unparse(each) for each in ast.walk(statement) if isinstance(getattr(each, "ctx", None), ast.Store))
    return any(expression == each or expression.startswith((f"{each}.", f"{each}[")) for each in stored)


def _last_assignment(expression: str, frame: FrameType) -> ast.stmt | None:
    """Look in the lines of a running function that lie before its present one."""
    lines = {line for _, line in dis.findlinestarts(frame.f_code) if line and line < frame.f_lineno}
    own = (each for each in whereabouts.statements(frame.f_code.co_filename) if each.lineno in lines)
    return max((each for each in own if _sets(each, expression)), key=lambda each: each.lineno, default=None)


def _last_in_class(expression: str, frame: FrameType) -> tuple[ast.stmt | None, bool]:
    """Look in all methods for an attribute of `self`. Also say whether it is set only after `__init__`."""
    found: list[tuple[bool, ast.stmt]] = []
    for each in whereabouts.statements(frame.f_code.co_filename):
        if isinstance(each, ast.ClassDef) and each.lineno <= frame.f_lineno <= (each.end_lineno or 0):
            for method in (method for method in each.body if isinstance(method, ast.FunctionDef)):
                is_late = method.name != "__init__"
                if expression == "self" and not is_late:
                    found.append((False, method.body[-1]))
                inside = (one for one in ast.walk(method) if isinstance(one, ast.stmt))
                found += [(is_late, one) for one in inside if _sets(one, expression)]
    is_late, statement = max(found, key=lambda each: (each[0], each[1].lineno), default=(False, None))
    return statement, is_late


def named(target: Any) -> tuple[str, Place] | None:
    """Return the best expression for an object in the running functions, and the line from which it holds.

    A line that only gives the object another name may run in every step, and so comes last. An outer function's
    plain variable is the best. An attribute that is set after `__init__` does not exist yet where its owner is made.
    """
    found = []
    for frame in reversed([each for each in whereabouts.frames() if whereabouts.is_users(each)]):
        for expression in _expressions(target, frame):
            is_own = re.split(r"[.\[]", expression)[0] == "self"
            statement, is_late = (
                _last_in_class(expression, frame) if is_own else (_last_assignment(expression, frame), False)
            )
            if statement:
                is_alias = not any(isinstance(each, ast.Call) for each in ast.walk(statement))
                is_plain = expression.isidentifier() and not is_own
                rank = is_alias and not is_own, not is_plain, not is_late, is_own, len(re.split(r"[.\[]", expression))
                found.append((rank, expression, Place(frame.f_code.co_filename, statement.lineno)))
    return min(found, key=lambda each: each[0])[1:] if found else None
