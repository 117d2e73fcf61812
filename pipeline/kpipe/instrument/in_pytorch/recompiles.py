"""Reads why torch.compile has compiled a function again. It keeps the guards that failed in any case."""

from __future__ import annotations

import re
import sys

from . import places

_LONGEST = 300


def _without_values(reason: str) -> str:
    """Keep the sizes of tensors and plain numbers. Any other value of the program's could be a secret."""
    first = re.sub(r"^\d+/\d+(_\d+)?: ", "", reason.strip().partition("\n")[0].partition("  #")[0].strip())
    return re.sub(r"(==|!=) (?!-?[\d.]+$).*", r"\1 …", first)[:_LONGEST]


def so_far() -> list[tuple[str, str, str]]:
    """Return the function, its place and the reason for each recompilation."""
    failures = getattr(sys.modules.get("torch._dynamo.utils"), "guard_failures", {})
    found = []
    for code, guards in list(failures.items()):
        place = f"{places.describe(code.co_filename)[1]}:{code.co_firstlineno}"
        found += [(code.co_name, place, _without_values(guard.reason)) for guard in list(guards)]
    return found
