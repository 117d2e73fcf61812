"""Holds the one object that changes this process: a Tuner during trials, and an Applier in a real run."""

from __future__ import annotations

from typing import Any

from ..boundaries import Boundary
from ..log import Log
from ..plan import Tune
from .applying import Applier
from .tuner import Tuner

_holder: Applier | Tuner


def prepare(action: Tune, log: Log) -> None:
    """Begin to note what the program makes, and make the changes that must come first. PyTorch is newly imported."""
    global _holder
    _holder = Tuner(action, log) if action.takes_orders else Applier(action, log)


def take_over(boundary: Boundary, modules: list[Any]) -> None:
    """Take hold of the modules that the program has called. It is between two steps."""
    _holder.take_over(boundary, modules)
