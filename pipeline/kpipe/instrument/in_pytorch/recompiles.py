"""Reads why torch.compile has compiled a function again. It keeps the guards that failed in any case."""

from __future__ import annotations

import re
import sys
from types import CodeType, FrameType

from . import places
from .stacks import current_frames

_LONGEST = 300


def _without_values(reason: str) -> str:
    """Keep the sizes of tensors and plain numbers. Any other value of the program's could be a secret."""
    first = re.sub(r"^\d+/\d+(_\d+)?: ", "", reason.strip().partition("\n")[0].partition("  #")[0].strip())
    if re.match(r"tensor '.*' \w+ mismatch", first):
        return first[:_LONGEST]
    without_texts = re.sub(r"""(?<![LG]\[)(?<!\w)(['"]).*?\1(?!\w)""", "…", first)  # L['x'] names a variable
    return re.sub(r"(==|!=) (?!-?[\d.]+$).*", r"\1 …", without_texts)[:_LONGEST]


def _users_line(thread: int) -> str | None:
    """Return the user's last line before the compiler in a thread's stack. A backend may be the user's too."""
    frame: FrameType | None = current_frames().get(thread)
    found = None
    while frame:
        role, path = places.describe(frame.f_code.co_filename)
        if path.startswith("torch/_dynamo/convert_frame"):
            found = None
        elif role == places.OWN:
            found = found or f"{path}:{frame.f_lineno}"
        frame = frame.f_back
    return found


class Recompiles:
    """Those that have been reported. `thread` is the program's main one."""

    def __init__(self, thread: int) -> None:
        self._thread = thread
        self._known: set[tuple[CodeType, str]] = set()

    def _described(self, code: CodeType) -> tuple[str, str]:
        """PyTorch's own modules are compiled through a wrapper, so the line that is calling says more than its does."""
        role, path = places.describe(code.co_filename)
        if role == places.PLUMBING and (caller := _users_line(self._thread)):
            return "forward", caller
        return code.co_name, f"{path}:{code.co_firstlineno}"

    def new(self) -> list[tuple[str, str, str]]:
        """Return the function, its place and the reason for each recompilation that has begun since the last call."""
        failures = getattr(sys.modules.get("torch._dynamo.utils"), "guard_failures", {})
        every = [(code, _without_values(str(each))) for code, why in list(failures.items()) for each in list(why)]
        new = [each for each in dict.fromkeys(every) if each not in self._known]
        self._known.update(new)
        return [(*self._described(code), reason) for code, reason in new]
