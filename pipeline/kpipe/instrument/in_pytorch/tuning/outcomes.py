"""Calls a model on the side, and leaves the program as it was. What it gives can be compared with another such call."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch

from ..tensors import tensors_in
from . import randomness
from .subject import Model, Subject

Outcome = dict[str, list[Any]]  # samples of tensors under output, loss, gradient and update
_SAMPLED = 1 << 18  # elements of a tensor
_MOST_UPDATED = 1 << 26  # elements of the parameters, whose state has to be copied meanwhile
_NEGLIGIBLE = 0.01  # of a usual tensor's norm
MANTISSA_BITS = {torch.bfloat16: 7, torch.float16: 10, torch.float32: 23, torch.float64: 52}
TRUSTED_BITS = MANTISSA_BITS | {torch.float32: 16, torch.float64: 40}  # work in another order loses those beyond


def _sample(tensor: Any) -> Any:
    """Return some elements as a copy. The stride is odd, so that it does not stay in one column."""
    flat = (tensor.detach().to_dense() if tensor.is_sparse else tensor.detach()).reshape(-1)
    return flat[:: len(flat) // _SAMPLED | 1].to(
        torch.float64 if tensor.dtype == torch.float64 else torch.float32, copy=True
    )


def _copied(inputs: Any, model: Model) -> Any:
    """A model may write to its inputs, as to a cache of keys and values."""
    known = {id(each): each for each in model.module.modules()}
    known |= {id(each): each.detach().clone().requires_grad_(each.requires_grad) for each in tensors_in(inputs)}
    return copy.deepcopy(inputs, known)


@contextmanager
def _state_kept(model: Model) -> Iterator[None]:
    """Restore the modules' attributes, buffers and gradients afterwards. The block begins with no gradients."""
    modules, parameters = list(model.module.modules()), list(model.module.parameters())
    attributes = [(held, dict(held)) for each in modules for held in (vars(each), each._buffers)]
    buffers = [(each, each.clone()) for each in model.module.buffers()]
    gradients = [each.grad for each in parameters]
    for each in parameters:
        each.grad = None
    torch.clear_autocast_cache()
    try:
        yield
    finally:
        torch.clear_autocast_cache()
        for held, before in attributes:
            held.update(before)
        for buffer, before in buffers:
            if not torch.equal(buffer, before):
                buffer.data.copy_(before)
        for parameter, gradient in zip(parameters, gradients):
            parameter.grad = gradient


def _run_backward(outputs: list[Any]) -> None:
    """Where the loss lies outside the model, fixed random numbers stand in for its gradient."""
    seeds = []
    for number, each in enumerate(outputs):
        generator = torch.Generator(each.device).manual_seed(number)
        seed = torch.randn(each.shape, generator=generator, device=each.device) / math.sqrt(max(1, each.numel()))
        seeds.append(seed.to(each.dtype) if each.dim() else torch.ones_like(each))
    with torch.autocast(outputs[0].device.type, enabled=False):
        torch.autograd.backward(outputs, seeds)


def _gradient(tensor: Any) -> Any:
    """Return a sample of a tensor's gradient, or zeros. A rounding can decide whether a mixture's expert gets one."""
    return torch.zeros_like(_sample(tensor)) if tensor.grad is None else _sample(tensor.grad)


def _update(before: Any, after: Any, rounds_otherwise: bool) -> Any:
    """Return a sample of a weight's change. Both the change and its sum with the weight have been rounded."""
    weights = _sample(before)
    change = _sample(after) - weights
    if rounds_otherwise:
        change += change.abs() / 2 ** TRUSTED_BITS[before.real.dtype] + weights.abs() * torch.finfo(after.dtype).eps
    return change


def _for_parameter(gradient: Any, parameter: Any) -> Any:
    """Return a copy of a gradient on the parameter's device and in its layout, as autograd would make it."""
    if gradient is None:
        return None
    if gradient.is_sparse:
        return gradient.to(parameter.device, copy=True)
    return torch.empty_like(parameter, dtype=gradient.dtype).copy_(gradient)


def _updates(optimiser: Any, parameters: set[Any], gradients: dict[Any, Any], rounds_otherwise: bool) -> list[Any]:
    """Let the optimiser update some of the parameters, and then put those back.

    It gets the gradients of the first call, which are kept in `gradients`. That of a bias before a norm is nothing but
    rounding errors, which differ from kernel to kernel, and which Adam scales up to a whole step.
    """
    every = [each for group in optimiser.param_groups for each in group["params"]]
    own = [each for each in every if each.requires_grad and each in parameters]
    chosen = own[:: 1 + sum(each.numel() for each in own) // _MOST_UPDATED]
    for each in set(chosen) - gradients.keys():
        gradients[each] = None if each.grad is None else each.grad.to("cpu", copy=True)
    own_gradients = [(each, each.grad) for each in every]
    before = [(each, each.detach().clone(), optimiser.state[each]) for each in chosen]
    try:
        for each in every:
            each.grad = None
        for each, _, state in before:
            each.grad, optimiser.state[each] = _for_parameter(gradients[each], each), copy.deepcopy(state)
        type(optimiser).step(optimiser)
        return [_update(weights, each, rounds_otherwise) for each, weights, _ in before]
    finally:
        for each, gradient in own_gradients:
            each.grad = gradient
        for each, weights, state in before:
            each.data.copy_(weights)
            optimiser.state[each] = state


def outcome(
    subject: Subject,
    model: Model,
    inputs: tuple[Any, Any],
    compiles: bool,
    gradients: dict[Any, Any],
    seed: int = 0,
    rounds_otherwise: bool = False,
) -> tuple[Outcome, bool]:
    """Return what one call gives, and whether it drew random numbers.

    `compiles` is true if a change does. Calls that are to be compared share `gradients`, which the first one fills.
    """
    with _state_kept(model), randomness.seeded(model.module, subject.device, seed, compiles) as has_drawn:
        arguments, keywords = _copied(inputs, model)
        result = model.call(*arguments, **keywords)
        is_random = has_drawn()
        loss = result.get("loss") if isinstance(result, Mapping) else None
        outputs = [each for each in tensors_in(result) if each.is_floating_point() and each is not loss]
        losses = list(tensors_in(loss))
        found = {"output": list(map(_sample, outputs)), "loss": list(map(_sample, losses))}
        if ends := [each for each in losses or outputs if each.requires_grad and subject.trains]:
            del result, outputs
            _run_backward(ends)
            parameters = list(model.module.parameters())
            leaves = [*parameters, *tensors_in((arguments, keywords))]
            found["gradient"] = [_gradient(each) for each in leaves if each.requires_grad]
            plain = [each for each in subject.optimisers if not isinstance(each, torch.optim.LBFGS)]
            found["update"] = [
                one for each in plain for one in _updates(each, set(parameters), gradients, rounds_otherwise)
            ]
        return {name: samples for name, samples in found.items() if samples}, is_random


def _norms(found: list[Any], reference: list[Any]) -> list[list[float]] | None:
    """Return for each tensor the norm of its difference and its norm in the reference, or None if the shapes differ."""
    if [each.shape for each in found] != [each.shape for each in reference]:
        return None
    rows = []
    for one, other in zip(found, reference):
        is_same = (one == other) | (one.isnan() & other.isnan())  # a masked logit is infinite in both
        apart, size = (one - other).masked_fill(is_same, 0), other.nan_to_num(0, 0, 0)
        rows.append([each.double().norm().nan_to_num(math.inf, math.inf).item() for each in (apart, size)])
    return rows


def noise_in(reference: Outcome, rounded_otherwise: Outcome) -> set[tuple[str, int]]:
    """Return the tensors that are mostly rounding errors, as the gradient of a bias before a norm is."""
    return {
        (name, at)
        for name, samples in reference.items()
        for at, (apart, size) in enumerate(_norms(rounded_otherwise.get(name, []), samples) or [])
        if apart > size / 2
    }


def distances(found: Outcome, reference: Outcome, noise: set[tuple[str, int]]) -> dict[str, tuple[float, float]]:
    """Return how far apart two outcomes are, as a share of the reference's norm.

    That is given in all, and for the worst tensor that is not `noise`.
    """

    def distance(name: str) -> tuple[float, float]:
        if (rows := _norms(found.get(name, []), reference[name])) is None:
            return math.inf, math.inf
        apart, size = (math.hypot(*column) for column in zip(*rows))
        if not size:
            return (math.inf, math.inf) if apart else (0, 0)
        floor = _NEGLIGIBLE * size / math.sqrt(len(rows))
        own = (row[0] / (row[1] + floor) for at, row in enumerate(rows) if (name, at) not in noise)
        return apart / size, max(own, default=apart / size)

    return {name: distance(name) for name in reference}
