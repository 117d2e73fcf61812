"""Finds the kernels that a pattern such as that of --kernel names."""

import difflib
import fnmatch
import re
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Protocol

from kpipe.core import database
from kpipe.core.errors import KpipeError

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


def matching_kernels(kernels: Sequence[NamedKernel], pattern: str) -> list[int]:
    """Return the ids of the kernels that a pattern names, by their label, short name, name or mangled name.

    The pattern is tried as the whole name, as a part of it, as a regular expression and as a shell pattern, and the
    first that finds a kernel counts. An ellipsis, as in a label copied from the screen, stands for any text.
    """
    text = pattern.removeprefix("regex:")
    literal = ".*".join(map(re.escape, text.split("…")))
    for expression in rf"^{literal}\Z", literal, text, "^" + fnmatch.translate(text):
        try:
            search = re.compile(expression).search
        except re.error:
            continue
        if found := [kernel.kernel_id for kernel in kernels if any(map(search, _spellings(kernel)))]:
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
