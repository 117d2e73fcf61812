"""Finds the tensors that a program holds: its weights, their gradients and state, and what its variables have."""

from __future__ import annotations

import dataclasses
import inspect
import linecache
import re
import sys
from collections import UserDict, deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import torch

from . import places, whereabouts

_DEEPEST, _MOST_ITEMS, _MOST_HOLDERS = 6, 100_000, 10
Block = tuple[int, int]  # an address and a size


def tensors_in(thing: Any, depth: int = 0) -> Iterator[Any]:
    """Yield the tensors in a model's inputs or outputs, or in any such containers."""
    if isinstance(thing, torch.Tensor):
        yield thing
    elif isinstance(thing, (list, tuple, deque)) and depth < _DEEPEST and len(thing) <= _MOST_ITEMS:
        for each in list(thing):
            yield from tensors_in(each, depth + 1)
    elif isinstance(thing, (dict, UserDict)):  # any other mapping, or a subclass's own method, may load its values
        yield from tensors_in(list(dict.values(thing if isinstance(thing, dict) else thing.data)), depth)
    elif isinstance(thing, torch.distributions.Distribution) or dataclasses.is_dataclass(thing):
        yield from tensors_in(getattr(thing, "__dict__", None), depth)


def blocks(tensors: Iterable[Any], device: Any) -> set[Block]:
    """Return the memory of those tensors that are on a device. Views of one tensor share theirs."""
    found = set()
    for tensor in tensors:
        with suppress(RuntimeError, ValueError):  # a lazy or a sparse one has no storage
            storage = getattr(tensor, "_local_tensor", tensor).untyped_storage()
            if storage.device == device and storage.nbytes():
                found.add((storage.data_ptr(), storage.nbytes()))
    return found


def inventory(models: list[Any], optimisers: list[Any], device: Any) -> dict[Block, tuple[str, Any]]:
    """Return the kind and the module of each block that lasts from step to step."""
    found: dict[Block, tuple[str, Any]] = {}
    owners = {weights: module for model in models for module in model.modules() for weights in module.parameters(False)}
    for optimiser in optimisers:
        owners = {each: None for group in optimiser.param_groups for each in group["params"]} | owners
        for weights, state in list(optimiser.state.items()):
            found |= dict.fromkeys(blocks(tensors_in(state), device), ("optimizer", owners.get(weights)))
    for module in (module for model in models for module in model.modules()):
        found |= dict.fromkeys(blocks(module.buffers(False), device), ("other", module))
    for weights, module in owners.items():
        found |= dict.fromkeys(blocks(tensors_in(weights.grad), device), ("gradients", module))
        found |= dict.fromkeys(blocks([weights], device), ("parameters", module))
    return found


def _line_that_adds(file: str, name: str) -> str | None:
    adding = rf"\b{re.escape(name.rpartition('.')[2])}(\[.*\])?(\.(append|extend|add|update|setdefault)\(|\s*\+=)"
    adding += rf"|\b{re.escape(name.rpartition('.')[2])}\[.*\]\s*=(?!=)"
    numbers = (number for number, text in enumerate(linecache.getlines(file), 1) if re.search(adding, text))
    return next((f"{places.describe(file)[1]}:{number}" for number in numbers), None)


def _with_attributes(name: str, value: Any) -> Iterator[tuple[str, list[Any]]]:
    """Yield the tensors in a variable, and in each of its attributes. A proxy may fail at any question."""
    with suppress(Exception):
        yield name, list(tensors_in(value))
        if not inspect.ismodule(value) and not inspect.isclass(value):
            yield from ((f"{name}.{key}", list(tensors_in(each))) for key, each in list(vars(value).items()))


def holders(frames: Iterable[Any], known: set[Block], device: Any) -> list[dict[str, Any]]:
    """Return the user's variables that hold other blocks than the known ones, those with the most bytes first."""
    scopes = [(each.f_code.co_filename, whereabouts.variables(each)) for each in frames if whereabouts.is_users(each)]
    main = vars(sys.modules["__main__"])
    found, counted = [], set(known)
    for file, variables in [*scopes, (getattr(main.get("__loader__"), "path", ""), dict(main))]:
        for name, value in variables.items():
            for path, held in _with_attributes(name, value):
                if own := blocks(held, device) - counted:
                    counted |= own
                    found.append((sum(size for _, size in own), len(own), path, file))
    return [
        {"name": path, "tensors": count, "bytes": size, "location": _line_that_adds(file, path)}
        for size, count, path, file in sorted(found, reverse=True)[:_MOST_HOLDERS]
    ]
