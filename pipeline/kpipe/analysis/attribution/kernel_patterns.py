"""Finds the kernels that a pattern such as that of --kernel names."""

import difflib
import fnmatch
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from types import SimpleNamespace
from typing import Protocol

from kpipe.core import database
from kpipe.core.errors import KpipeError
from kpipe.core.patterns import searcher
from kpipe.core.text import shortened

_MOST_SUGGESTED = 6


class NamedKernel(Protocol):
    """A kernel with all the names by which a user may know it."""

    kernel_id: int
    label: str
    short_name: str
    name: str
    mangled_name: str | None


def kernels_of(connection: database.Connection, condition: str = "true") -> list[NamedKernel]:
    """Return the kernels of a stored run."""
    query = f"SELECT kernel_id, label, short_name, name, mangled_name FROM kernels WHERE {condition}"
    return [SimpleNamespace(**row) for row in database.rows(connection, query)]


def _spellings(kernel: NamedKernel) -> list[str]:
    return [name for name in (kernel.label, kernel.short_name, kernel.name, kernel.mangled_name) if name]


def _readings(text: str) -> Iterator[Callable[[str], object]]:
    literal = ".*".join(map(re.escape, text.split("…")))
    for expression in f"^{literal}$", literal, text:
        with suppress(ValueError):
            yield searcher(expression)
    yield lambda name: fnmatch.fnmatchcase(name, text)
    if re.search(r"\(\?<?[=!]|\\[1-9]", text):
        raise KpipeError(f"the pattern {shortened(text)!r} has a lookaround or a back reference, which RE2 lacks")


def matching_kernels(kernels: Sequence[NamedKernel], pattern: str) -> list[int]:
    """Return the ids of the kernels that a pattern names, by their label, short name, name or mangled name.

    The pattern is tried as the whole name, as a part of it, as a regular expression and as a shell pattern, and the
    first that finds a kernel counts. An ellipsis, as in a label copied from the screen, stands for any text.
    """
    for matches in _readings(pattern.removeprefix("regex:")):
        if found := [kernel.kernel_id for kernel in kernels if any(map(matches, _spellings(kernel)))]:
            return found
    return []


def choose_kernels(kernels: Sequence[NamedKernel], patterns: Sequence[str]) -> list[int]:
    """Return the ids of the kernels that any pattern names. A pattern that names none is an error."""
    chosen = []
    for pattern in patterns:
        found = matching_kernels(kernels, pattern)
        if not found:
            known = {name.lower(): name for kernel in kernels for name in (kernel.short_name, kernel.label)}
            near = difflib.get_close_matches(pattern.removeprefix("regex:").lower(), known, n=_MOST_SUGGESTED, cutoff=0)
            names = ", ".join(known[name] for name in near)
            raise KpipeError(f"--kernel {pattern!r} matches no kernel that ran. The nearest are {names}.")
        chosen += found
    return chosen
