"""What a fix provides so that it can really be made. Both kpipe and the workload import this."""

from __future__ import annotations

import importlib
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar

if TYPE_CHECKING:
    from .subject import Subject


@dataclass(frozen=True)
class Line:
    """Code to paste, and where."""

    location: str | None
    placement: str  # after, around, or the call whose arguments it joins, such as "in AdamW(…)"
    snippet: str


@dataclass(frozen=True)
class Offer:
    """A change that applies to a program. Its lines do by hand what `make` does with these settings."""

    title: str
    lines: list[Line]
    settings: dict[str, Any] = field(default_factory=dict)
    is_long_shot: bool = False  # whether it waits until the likelier changes have been tried
    compiles_little: bool = False  # such as one block, which takes a fraction of the whole model's time
    objection: str | None = None  # why it would change the results, where that is known without making it


class LiveChange:
    """The part of a fix that runs in the workload.

    A subclass travels there as its own source, without the rest of its file. So it may use only the names in this
    module, and what its methods import.
    """

    lowers_precision: ClassVar[bool] = False
    compiles: ClassVar[bool] = False  # such changes take long to make, and replace each other
    needs_new_start: ClassVar[bool] = False  # it is made as PyTorch is imported, and cannot be undone

    def __init__(self, subject: Subject, settings: dict[str, Any]) -> None:
        self.subject, self.settings = subject, settings

    def offers(self) -> list[Offer]:
        """Return the ways to make it, the likeliest first. There are none if it does not apply, or is made already."""
        raise NotImplementedError

    def make(self) -> None:
        """Change the program."""
        raise NotImplementedError

    def undo(self) -> None:
        """Leave the program as it was. `make` may follow again."""

    def uncounted_bytes(self, made: set[LiveChange]) -> int | None:
        """Return the memory that it uses and PyTorch's peak misses, or None if unknown. `made` has all changes."""
        return 0


def kinds() -> dict[str, type[LiveChange]]:
    """Return by name the subclasses that have come to the workload."""
    fixes = vars(importlib.import_module(f"{__package__}.fixes"))
    return {name: each for name, each in fixes.items() if getattr(each, "__base__", None) is LiveChange}
