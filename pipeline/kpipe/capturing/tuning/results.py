"""Judges whether changes have kept a program's results.

A check is made at each model's first call in a step, on every rank. It has these distances for the output, the loss,
the gradient and the optimiser's update, each in all and for the worst tensor:
  error       of the changed program from the unchanged one
  deviation   of the changed program from a reference that has only those changes which lower the precision
  repeat      of that reference from itself
  rounding    of it from itself with its weights rounded otherwise
  other_seed  of it from itself with other random numbers, if it draws any
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from kpipe.core import units

QUANTITIES = "output", "loss", "gradient", "update"
_OVER_SPREAD = 2, 4  # in all, and for the worst tensor, which varies more
_OVER_OTHER_SEED = 1.5, 3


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
    def is_random(self) -> bool:
        """Whether a model draws random numbers."""
        return any(check["other_seed"] for check in self.checks)

    @property
    def warm_up_ns(self) -> float:
        """What the first calls took beyond the later ones, in all ranks together."""
        return float(sum(check["warm_up_ns"] for check in self.checks))

    def difference(self, allows_other_draws: bool = False) -> str | None:
        """Say what differs by more than the program's own spread explains, or return None."""
        for check in self.checks:
            for quantity, deviations in check["deviation"].items():
                if not math.isfinite(check["error"].get(quantity, [0])[0]):
                    return f"the {quantity} is not finite, or has another shape"
                # A loss is one number, which may by chance not move at all. The outputs say how far it could.
                alike = [quantity, "output", "gradient"] if quantity == "loss" else [quantity]
                for at, deviation in enumerate(deviations):
                    own = [
                        check[kind][each][at]
                        for kind in ("repeat", "rounding")
                        for each in alike
                        if each in check[kind]
                    ]
                    allowed = _OVER_SPREAD[at] * max(own)
                    if allows_other_draws and check["other_seed"]:
                        drawn = max(check["other_seed"][each][at] for each in alike if each in check["other_seed"])
                        allowed = max(allowed, _OVER_OTHER_SEED[at] * drawn)
                    if deviation > allowed:
                        what = f"one tensor of the {quantity}" if at else f"the {quantity}"
                        off, explained = units.relative(deviation), units.relative(max(own))
                        return f"{what} is {off} off, and rounding explains {explained}"
        return None
