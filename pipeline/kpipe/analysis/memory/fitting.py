"""Finds the largest batch that fits, and explains a program's death for lack of memory."""

import math

import numpy as np

from kpipe.analysis.memory import troubles
from kpipe.analysis.memory.blocks import Site
from kpipe.analysis.memory.kinds import Kind
from kpipe.analysis.memory.recording import Recording
from kpipe.core import units
from kpipe.core.arrays import Array
from kpipe.engine.context import Context
from kpipe.facts.memory import OutOfMemory

# What the allocator needs beyond the tensors' own bytes when it is hard pressed, for lasting ones and for the batch's.
_OVER_FIXED, _OVER_BATCH = 1.02, 1.14
_MOST_HOLDERS = 3
_LASTING = {"parameters": "parameters", "gradients": "gradients", "optimizer": "the optimiser's state"}


def _largest(limit_bytes: float, fixed_bytes: Array, batch_bytes: Array) -> float | None:
    """Return the factor at which the first of some moments reaches the limit, rounded down to three digits."""
    grows = batch_bytes > 0
    if not grows.any():
        return None
    factor = float(((limit_bytes - _OVER_FIXED * fixed_bytes[grows]) / (_OVER_BATCH * batch_bytes[grows])).min())
    if factor <= 0:
        return 0
    scale = 10.0 ** (2 - math.floor(math.log10(factor)))
    return math.floor(factor * scale) / scale


def fitting_factor(recording: Recording) -> float | None:
    """Return the largest multiple of the batch that is sure to fit. One that has run does, unless memory grows."""
    limit, error = recording.log.limit_bytes, recording.log.out_of_memory
    if troubles.growth(recording):
        return None
    if limit and error and error.fixed_bytes and error.batch_bytes:
        factor = _largest(limit, np.array([error.fixed_bytes]), np.array([error.batch_bytes]))
        return factor if factor is not None and factor < 1 else None
    if not limit or error or (at_peak := recording.peak_batch_bytes) is None:
        return None
    batch_bytes = np.append(recording.batch_bytes, at_peak)
    factor = _largest(
        limit, np.append(recording.blocks.allocated_bytes, recording.peak_bytes) - batch_bytes, batch_bytes
    )
    return factor and max(1, factor)


def _held(recording: Recording, error: OutOfMemory) -> str | None:
    """Say what held the memory at the error. What is neither lasting nor in a variable counts as activations."""
    parts = [(words, error.lasting.get(kind, 0)) for kind, words in _LASTING.items()]
    parts += [(f"`{each.name}`", each.bytes) for each in error.holders[:_MOST_HOLDERS]]
    if error.allocated_bytes and error.lasting:
        known = sum(error.lasting.values()) + sum(each.bytes for each in error.holders)
        parts.append(("activations", error.allocated_bytes - known))
    elif not error.lasting:  # a snapshot has the blocks themselves
        blocks = recording.blocks
        sizes = np.bincount(recording.kinds, blocks.size * (blocks.end == blocks.moments), minlength=len(Kind))
        parts = [(words, sizes[Kind[kind.upper()]]) for kind, words in _LASTING.items()]
        parts.append(("other tensors", sizes.sum() - sum(size for _, size in parts)))
    total = sum(size for _, size in parts)
    notable = sorted((part for part in parts if part[1] > total / 100), key=lambda part: -part[1])
    return ", ".join(f"{words} {units.scaled(size, 'B')}" for words, size in notable) or None


def report_death(context: Context, recording: Recording) -> None:
    """Report the out-of-memory error that has ended a process, if one has."""
    if not (error := recording.log.out_of_memory):
        return
    factor = fitting_factor(recording)
    rows = math.floor(factor * error.batch_size) if factor is not None and error.batch_size else None
    context.report(
        "out_of_memory",
        requested_bytes=error.requested_bytes,
        place=troubles.place(Site(location=error.location, model_location=error.model_location)),
        limit_bytes=recording.log.limit_bytes,
        held=_held(recording, error),
        rows=rows or None,
        batch_size=error.batch_size,
        factor=factor if factor and rows is None else None,
        no_batch="No batch would" if error.is_in_optimiser or 0 in (factor, rows) else None,
    )
