"""Judges whether changes have kept a program's results.

A check is made at each model's first call in a step, on every rank. It has these distances for the output, the loss,
the gradient and the optimiser's update, each in all and for the worst tensor:
  error       of the changed program from the unchanged one
  deviation   of the changed program from a reference that has only those changes which lower the precision
  repeat      of that reference from itself
  rounding    of it from itself with its weights rounded otherwise
  other_seed  of it from itself with other random numbers, if it draws any: the largest of a few seeds
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from kpipe.core import units

QUANTITIES = "output", "loss", "gradient", "update"
# How many times a spread is allowed: in all, and for the worst tensor, which varies more.
_ROUNDING, _DRAWS = {"repeat": (2.0, 4.0), "rounding": (2.0, 4.0)}, {"other_seed": (1.5, 3.0)}

# A tensor that should be zero holds only the rounding errors of long sums, and those differ from kernel to kernel. It
# is measured against 1% of a usual tensor, so this is the sixteenth bit of a usual one.
_ALWAYS_ALLOWED_IN_A_TENSOR = 100 / 2**16


def _excess(check: dict[str, Any], kind: str, spreads: dict[str, tuple[float, float]]) -> str | None:
    """Say which of a check's distances of one kind is beyond all these spreads, if any is."""
    for quantity, distances in check[kind].items():
        # A loss is one number, which may by chance not move at all. The others say how far it could.
        alike = [quantity, "output", "gradient"] if quantity == "loss" else [quantity]
        for at, distance in enumerate(distances):
            allowed = max(
                (
                    times[at] * check[spread][each][at]
                    for spread, times in spreads.items()
                    for each in alike
                    if each in check[spread]
                ),
                default=math.inf,
            )
            allowed = max(allowed, _ALWAYS_ALLOWED_IN_A_TENSOR) if at else allowed
            if distance > allowed:
                what = f"one tensor of the {quantity}" if at else f"the {quantity}"
                return f"{what} is {units.relative(distance)} off, where {units.relative(allowed)} is allowed"
    return None


@dataclass(frozen=True)
class Results:
    """The checks of one step."""

    checks: Sequence[dict[str, Any]]

    def _worst(self, kind: str, quantity: str) -> float | None:
        return max((check[kind][quantity][0] for check in self.checks if quantity in check[kind]), default=None)

    def error(self, quantity: str) -> float | None:
        """Return how far a quantity is from the unchanged program's."""
        return self._worst("error", quantity)

    def spread(self, quantity: str) -> float | None:
        """Return how far it moves by itself."""
        return max(filter(None, (self._worst(kind, quantity) for kind in ("repeat", "rounding"))), default=None)

    @property
    def has_other_draws(self) -> bool:
        """Whether a model that draws random numbers is further off than rounding explains."""
        random = (check for check in self.checks if check["other_seed"])
        return any(_excess(check, kind, _ROUNDING) for check in random for kind in ("deviation", "error"))

    @property
    def warm_up_ns(self) -> float:
        """What the first calls took beyond the later ones, in all ranks together."""
        return float(sum(check["warm_up_ns"] for check in self.checks))

    def difference(self) -> str | None:
        """Say what differs by more than the program's own spread explains, or return None."""
        for check in self.checks:
            if spoilt := [name for name, (error, _) in check["error"].items() if not math.isfinite(error)]:
                return f"the {spoilt[0]} is not finite, or has another shape"
            if excess := _excess(check, "deviation", _ROUNDING | (_DRAWS if check["other_seed"] else {})):
                return excess
        return None
