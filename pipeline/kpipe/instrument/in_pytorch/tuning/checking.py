"""Compares a model's results with and without some changes, for the same inputs, weights and random state.

No one tolerance fits all programs. So the check also finds how far this program's results move by themselves: when the
call is repeated, and when its weights are rounded otherwise in the last place that its arithmetic keeps.
"""

from __future__ import annotations

import re
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch

from ..boundaries import autocast_dtype
from .change import LiveChange
from .outcomes import MANTISSA_BITS, TRUSTED_BITS, Outcome, distances, noise_in, outcome
from .subject import Model, Subject

_TF32_BITS = 10
_INTEGERS = {2: torch.int16, 4: torch.int32, 8: torch.int64}
_PRODUCTS = torch.nn.Linear, torch.nn.modules.conv._ConvNd
_DROPOUT_RATE = re.compile(r"drop(out)?(_p|_prob|_rate)?$")
_CALLS_TO_REPLAY_A_GRAPH = 3
_OTHER_SEEDS = 1, 2, 3  # one alone may by chance give nearly the same results
Switch = Callable[[list[LiveChange]], None]


@contextmanager
def noting_products(model: Model, dtypes: set[Any]) -> Iterator[None]:
    """Add the types in which a model's products come out during the block."""

    def note(module: Any, inputs: Any, output: Any) -> None:
        if isinstance(output, torch.Tensor):
            dtypes.add(output.dtype)

    with ExitStack() as hooks:
        if model.original == model.module._call_impl:
            for module in _uncompiled(model.module):
                if isinstance(module, _PRODUCTS) or type(module).__name__ == "Conv1D":  # GPT-2's Linear
                    hooks.enter_context(module.register_forward_hook(note))
        yield
    if dtype := autocast_dtype():
        dtypes.add(dtype)


def _uncompiled(module: Any) -> Iterator[Any]:
    """A hook inside compiled code would have it compiled again."""
    if "_orig_mod" not in module._modules:
        yield module
        for child in module.children():
            if child._compiled_call_impl is None:
                yield from _uncompiled(child)


def _working_bits(subject: Subject, model: Model, dtypes: set[Any]) -> int:
    """Return the bits of mantissa that the model's coarsest arithmetic keeps."""
    dtypes = (dtypes | {each.dtype for each in model.module.parameters()}) & MANTISSA_BITS.keys()
    bits = min((TRUSTED_BITS[each] for each in dtypes), default=_TF32_BITS)
    convolves = model.has(torch.nn.modules.conv._ConvNd) or model.has(torch.nn.RNNBase)
    allows_tf32 = any(map(subject.allows_tf32, [torch.backends.cuda.matmul, *[torch.backends.cudnn] * convolves]))
    return min(bits, _TF32_BITS) if subject.device.type == "cuda" and allows_tf32 and torch.float32 in dtypes else bits


@contextmanager
def _rounded_otherwise(model: Model, working_bits: int) -> Iterator[None]:
    """Flip random bits of each weight, up to the last that counts. Flipping them again restores it with no copy."""

    def flip() -> None:
        for number, weights in enumerate(model.module.parameters()):
            if weights.dtype in MANTISSA_BITS:
                bits = weights.data.view(_INTEGERS[weights.element_size()])
                generator = torch.Generator(bits.device).manual_seed(number)
                limit = 2 << max(0, MANTISSA_BITS[weights.dtype] - working_bits)
                bits ^= torch.randint(limit, bits.shape, generator=generator, dtype=bits.dtype, device=bits.device)

    flip()
    try:
        yield
    finally:
        flip()


@contextmanager
def _without_dropout(model: Model) -> Iterator[None]:
    rates = [
        (module, name, rate)
        for module in model.module.modules()
        for name, rate in vars(module).items()
        if isinstance(rate, float)
        and (_DROPOUT_RATE.search(name) or (name == "p" and re.search("Drop|Stochastic", type(module).__name__)))
    ]
    for module, name, _ in rates:
        setattr(module, name, 0.0)
    try:
        yield
    finally:
        for module, name, rate in rates:
            setattr(module, name, rate)


def _largest(found: list[dict[str, tuple[float, float]]]) -> dict[str, tuple[float, float]]:
    return {name: (max(each[name][0] for each in found), max(each[name][1] for each in found)) for name in found[0]}


def _compare(subject: Subject, model: Model, inputs: Any, changes: list[LiveChange], switch: Switch) -> dict[str, Any]:
    compiles, gradients = any(each.compiles for each in changes), dict[Any, Any]()

    def run(seed: int = 0, rounds_otherwise: bool = False) -> Outcome:
        return outcome(subject, model, inputs, compiles, gradients, seed, rounds_otherwise)[0]

    # What is meant to keep the numbers is compared with the program at the same precision.
    switch(lowering := [each for each in changes if each.lowers_precision])
    with noting_products(model, dtypes := set[Any]()):
        reference, is_random = outcome(subject, model, inputs, compiles, gradients)
    with _rounded_otherwise(model, _working_bits(subject, model, dtypes)):
        rounded = run(rounds_otherwise=True)
    apart = partial(distances, noise=noise_in(reference, rounded))
    found: dict[str, Any] = {"rounding": apart(rounded, reference)}
    del rounded
    found["repeat"] = apart(run(), reference)
    found["other_seed"] = _largest([apart(run(seed), reference) for seed in _OTHER_SEEDS]) if is_random else None
    switch([])
    unchanged = run() if lowering else reference

    switch(changes)
    took_ns = []
    for _ in range(_CALLS_TO_REPLAY_A_GRAPH if compiles else 2):
        began = time.perf_counter_ns()
        changed = run()
        found |= {"deviation": apart(changed, reference), "error": apart(changed, unchanged)}
        took_ns.append(time.perf_counter_ns() - began)
    return found | {"warm_up_ns": max(0, sum(took_ns) - len(took_ns) * took_ns[-1])}


def check(
    subject: Subject, model: Model, inputs: Any, changes: list[LiveChange], switch: Switch, with_dropout: bool
) -> dict[str, Any]:
    """Return the distances that capturing/tuning/results.py describes. The changes are left made."""
    with ExitStack() as stack:
        if not with_dropout:
            stack.enter_context(_without_dropout(model))
        return _compare(subject, model, inputs, changes, switch)
