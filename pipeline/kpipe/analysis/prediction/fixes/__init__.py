"""The changes that kpipe proposes. Each file has its `NEEDS` and a function `propose`.

A fix that can be made in a running program also has a subclass of LiveChange.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from kpipe.analysis.attribution.classifier import PRODUCTS
from kpipe.analysis.prediction.timeline import Change, Traced
from kpipe.core.arrays import Array


@dataclass
class Proposal:
    """A change that applies to a step. The simulation decides whether it is worth making."""

    title: str
    remedy: str
    change: Change
    location: str | None = None
    model_location: str | None = None
    kernel_id: int | None = None
    module_id: int | None = None
    phase_id: int | None = None
    method: str = "replay"
    part: str = ""  # tells apart the proposals of a fix that has several
    is_generic: bool = False  # whether it names neither a cause nor a place
    remedy_for: Callable[[float], str] | None = (
        None  # given the step's time at a plan's end, if the remedy depends on it
    )


def place_of(traced: Traced, events: Array, weights: Array | None = None) -> dict[str, Any]:
    """Return the fields of a Proposal that say where most of the events' weight is. Its two lines are of one call."""
    weights = traced["own_ns"] if weights is None else weights
    found = {
        name: traced.weightiest(events, name, weights) for name in ("location", "kernel_id", "module_id", "phase_id")
    }
    at_line = events & traced.where("location", found["location"])
    deeper = at_line & ~traced.where("model_location", None)
    is_deeper = 2 * weights[deeper].sum() > weights[at_line].sum()
    return found | {"model_location": traced.weightiest(deeper, "model_location", weights) if is_deeper else None}


def host_place_of(traced: Traced, events: Array) -> dict[str, Any]:
    """Return the fields of a Proposal that say where the host spends most of the time of some of its events."""
    spans = traced["end_ns"] - traced["start_ns"]
    location = traced.weightiest(events, "host_location", spans)
    at_line = events & traced.where("host_location", location)
    deeper = at_line & ~traced.where("host_model_location", None)
    is_deeper = 2 * spans[deeper].sum() > spans[at_line].sum()
    return {
        "location": location,
        "model_location": traced.weightiest(deeper, "host_model_location", spans) if is_deeper else None,
        "phase_id": traced.weightiest(events, "phase_id", spans),
    }


def is_convnet(traced: Traced) -> bool:
    """Say whether convolutions take a good part of the products' time."""
    products_ns = traced.time_ns(traced.of_class("category", *PRODUCTS))
    return traced.time_ns(traced.of_class("category", "convolution")) > products_ns / 4
