"""Gives every call that is made on the side the same random numbers, and takes none from the program."""

from __future__ import annotations

import pickle
import random
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch


def _restoring(generator: Any) -> Callable[[], Any] | None:
    """Return what puts a generator back into its present state, or None for anything else."""
    kind, numpy = type(generator), sys.modules.get("numpy.random")
    if generator is random or kind is random.Random:
        return partial(generator.setstate, generator.getstate())
    if kind is torch.Generator or (numpy and (generator is numpy or kind is numpy.RandomState)):
        return partial(generator.set_state, generator.get_state())
    if numpy and kind is numpy.Generator:
        return partial(setattr, generator.bit_generator, "state", generator.bit_generator.state)
    return None


def _within_reach(model: Any) -> list[Any]:
    """Return the attributes of a model's modules, and the globals of the files that define their classes."""
    files = {sys.modules.get(type(each).__module__) for each in model.modules()} - {None}
    return [value for holder in (*model.modules(), *files) for value in vars(holder).values()]


def _states(defaults: list[Any], shared: list[Any]) -> list[Any]:
    """Return the generators' states in a form that can be compared."""
    of_pytorch = [each.get_state().tolist() for each in defaults]
    return [*of_pytorch, *(pickle.dumps(each.getstate() if each is random else each.get_state()) for each in shared)]


@contextmanager
def seeded(model: Any, device: Any, seed: int, compiles: bool) -> Iterator[Callable[[], bool]]:
    """Seed the generators from which a change may draw otherwise, and yield what says whether they have been used.

    Those are PyTorch's, and under torch.compile also Python's and NumPy's. After the block every generator is as it
    was, the model's own too.
    """
    defaults = [torch.default_generator]
    if device.type == "cuda":
        defaults.append(torch.cuda.default_generators[device.index])
    shared = [each for each in (random, sys.modules.get("numpy.random")) if each]
    with ExitStack() as stack:
        for each in *defaults, *shared, *_within_reach(model):
            if restore := _restoring(each):
                stack.callback(restore)
        shared = shared if compiles else []
        for each in defaults:
            each.manual_seed(seed)
        for each in shared:
            each.seed(seed)
        before = _states(defaults, shared)
        yield lambda: _states(defaults, shared) != before
