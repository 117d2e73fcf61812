"""The changes that a program has offered, and the hook that can make them."""

import inspect
import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from kpipe.analysis.prediction.known_fixes import LIVE_CHANGES
from kpipe.capturing import pytorch_hooks
from kpipe.instrument.in_pytorch import plan
from kpipe.instrument.in_pytorch.tuning.change import Line, LiveChange

LABEL = "tuned"  # of the hook's logs
_IMPORTS = "from __future__ import annotations\nfrom typing import Any\nfrom .change import Line, LiveChange, Offer\n"


@dataclass(frozen=True)
class Change:
    """One way to make a fix in this program."""

    kind: type[LiveChange]
    settings: str  # as JSON
    title: str = field(compare=False)
    lines: list[Line] = field(compare=False)
    is_long_shot: bool = field(compare=False)
    compiles_little: bool = field(compare=False)
    objection: str | None = field(compare=False)

    @classmethod
    def offered(cls, class_name: str, offer: dict[str, Any]) -> "Change":
        """Read an offer as the program has sent it."""
        (kind,) = (each for each in LIVE_CHANGES if each.__name__ == class_name)
        return cls(
            kind,
            json.dumps(offer["settings"]),
            title=offer["title"],
            lines=list(dict.fromkeys(Line(**each) for each in offer["lines"])),
            is_long_shot=offer["is_long_shot"],
            compiles_little=offer["compiles_little"],
            objection=offer["objection"],
        )

    @property
    def code(self) -> str:
        """That of its fix."""
        return LIVE_CHANGES[self.kind]

    @property
    def is_quick(self) -> bool:
        """Whether it can be made and undone in a moment."""
        return not self.kind.compiles and not self.kind.needs_new_start

    def replaces(self, other: "Change") -> bool:
        """Say whether the two cannot be made together."""
        return self.kind is other.kind or (self.kind.compiles and other.kind.compiles)


Setup = tuple[Change, ...]  # the changes that are made together, in the order in which they were found


def added(setup: Setup, *changes: Change) -> Setup:
    """Return a setup with more changes."""
    return *(old for old in setup if not any(new.replaces(old) for new in changes)), *changes


def lowers_precision(setup: Setup) -> bool:
    """Say whether any of the changes does."""
    return any(each.kind.lowers_precision for each in setup)


def compiles(setup: Setup) -> bool:
    """Say whether any of the changes does."""
    return any(each.kind.compiles for each in setup)


def at_start(setup: Setup) -> Setup:
    """Return the changes that must be made as the program starts."""
    return tuple(each for each in setup if each.kind.needs_new_start)


def described(changes: Iterable[Change]) -> list[list[str]]:
    """Return the form in which changes reach the program."""
    return [[each.kind.__name__, each.settings] for each in changes]


def install(action: plan.Tune, log_folder: Path, hook_folder: Path, environment: dict[str, str]) -> dict[str, str]:
    """Put the hook and the fixes' classes into an empty folder. Return the environment that loads them."""
    environment = pytorch_hooks.install(plan.Plan(str(log_folder), LABEL, [action]), hook_folder, environment)
    source = "\n\n".join([_IMPORTS, *map(inspect.getsource, LIVE_CHANGES)])
    (hook_folder / pytorch_hooks.PACKAGE / "tuning" / "fixes.py").write_text(source, "utf-8")
    return environment
