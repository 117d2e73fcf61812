"""Reads why torch.compile has compiled a function again. It keeps the guards that failed in any case."""

from __future__ import annotations

import re
import sys

from . import places

_LONGEST = 300


def _without_values(reason: str) -> str:
    """Keep the sizes of tensors and plain numbers. Any other value of the program's could be a secret."""
    first = re.sub(r"^\d+/\d+(_\d+)?: ", "", reason.strip().partition("\n")[0].partition("  #")[0].strip())
    if re.match(r"tensor '.*' \w+ mismatch", first):
        return first[:_LONGEST]
    without_texts = re.sub(r"""(?<![LG]\[)(?<!\w)(['"]).*?\1(?!\w)""", "…", first)  # L['x'] names a variable
    return re.sub(r"(==|!=) (?!-?[\d.]+$).*", r"\1 …", without_texts)[:_LONGEST]


def so_far() -> list[tuple[str, str, str]]:
    """Return the function, its place and the reason for each recompilation."""
    failures = getattr(sys.modules.get("torch._dynamo.utils"), "guard_failures", {})
    found = []
    for code, reasons in list(failures.items()):
        place = f"{places.describe(code.co_filename)[1]}:{code.co_firstlineno}"
        found += [(code.co_name, place, _without_values(str(each))) for each in list(reasons)]
    return found
