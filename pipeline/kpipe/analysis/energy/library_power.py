"""Predicts the power of a library's kernel, with constants that were fitted to replays of real models.

A kind of kernel draws so much above idle when it fills the GPU, and less with few threads or if it is over before it
has got going. Where shapes give the work, the use of DRAM and of the tensor cores takes over part of that estimate.
Counters replace it with the calibrated model of power_model.py, which is corrected here: real kernels draw a little
less for their work than the calibration's loads do, and something for just keeping the SMs awake.
Nothing of this is assumed of a user's own kernel, which may just as well be waiting as computing.

`python benchmarks/power_constants.py RUN…` derives library_power.json. Its powers are shares of the GPU's power limit.
"""

import json
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import TypedDict

import numpy as np

from kpipe.analysis.energy import constants
from kpipe.core.arrays import Array

CONSTANTS = Path(__file__).with_name("library_power.json")
GEMMS = ("gemm", "thin_gemm")
PRODUCTS = (*GEMMS, "convolution", "attention", "plain_product")  # one block of theirs keeps an SM busy
_KIND_OF_TRAIT = {
    "plain_product": "plain_product",
    "thin_tile": "thin_gemm",
    "fused": "fused",
    "vectorized": "vectorized",
    "strided": "strided",
}


class Fitted(TypedDict):
    """What was derived from real models. The errors are relative standard deviations."""

    kinds: dict[str, float]
    kind_error: float
    # The factors of the estimate by kind, of DRAM's use, and of the tensor cores' use. The shapes of attention and of
    # convolutions say no more of their power than their kind does.
    shapes_of_gemm: list[float]
    shapes_of_stream: list[float]
    shapes_error: float
    counters: list[float]  # the factors of the calibrated model, and of `awake`
    counters_error: float


@cache
def fitted() -> Fitted:
    """Return the constants that come with kpipe."""
    found: Fitted = json.loads(CONSTANTS.read_text())
    return found


def kind_of(category: str, layout: str | None, traits: Sequence[str]) -> str | None:
    """Return a kernel's kind, which is its category unless its class says more. One that only waits has none."""
    if "spins" in traits:
        return None
    if layout == "conversion":
        return "layout"
    return next((kind for trait, kind in _KIND_OF_TRAIT.items() if trait in traits), category)


def fullness(is_product: Array, blocks: Array, threads: Array, duration_ns: Array, sm_count: int) -> Array:
    """Return how much of its kind's full power each launch draws."""
    per_sm = blocks / np.float32(sm_count)
    resident = np.minimum(per_sm * threads / np.float32(constants.THREADS_THAT_FILL_AN_SM), 1)
    fill = np.where(is_product, np.minimum(per_sm, 1), resident ** np.float32(constants.FILL_EXPONENT))
    return np.asarray(fill * duration_ns / (duration_ns + np.float32(constants.RAMP_NS)))


def awake(blocks: Array, duration_ns: Array, sm_count: int) -> Array:
    """Return how much of the GPU each launch wakes, whatever its blocks do. The first SMs count for more."""
    return np.sqrt(fullness(np.ones(len(blocks), bool), blocks, np.zeros_like(blocks), duration_ns, sm_count))


def busy_seconds(dram_bytes: float, pipe_flops: dict[str, float], peaks: dict[str, float]) -> list[float] | None:
    """Return how long DRAM and the tensor cores would be fully busy, or None if a peak is unknown."""
    if not {"dram", *pipe_flops} <= peaks.keys():
        return None
    tensor_s = sum(flops / peaks[pipe] for pipe, flops in pipe_flops.items() if pipe.startswith("tensor"))
    return [dram_bytes / peaks["dram"], tensor_s]
