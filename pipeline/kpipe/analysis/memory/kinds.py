"""Tells what each block is for, from the part of a step that makes it and the part that it lives to see."""

from collections import Counter
from dataclasses import dataclass, replace
from enum import IntEnum

import numpy as np

from kpipe.analysis.memory.blocks import Blocks
from kpipe.core.arrays import Array

_MOMENTS_OF_A_WEIGHT = 2
_LARGE_BYTES, _SMALL_REMAINDER = 1 << 20, 512


class Kind(IntEnum):
    """The values of `memory_peak.kind`."""

    PARAMETERS = 0
    GRADIENTS = 1
    OPTIMIZER = 2
    ACTIVATIONS = 3
    TEMPORARY = 4
    OTHER = 5


@dataclass
class Stages:
    """Which blocks each part of a step has made."""

    forward: Array
    backward: Array
    optimizer: Array

    @classmethod
    def of(cls, blocks: Blocks) -> "Stages":
        is_new = (blocks.start > 0) & ~blocks.having("kind", "parameters")
        backward, optimizer = (is_new & blocks.having(name, True) for name in ("backward", "in_optimizer"))
        return cls(is_new & ~backward & ~optimizer, backward, optimizer & ~backward)


def next_start(blocks: Blocks, chosen: Array) -> Array:
    """Return for each block when the next of the chosen ones begins, or `moments` if none does."""
    starts = blocks.start[chosen]
    return np.asarray(np.append(starts, blocks.moments)[np.searchsorted(starts, blocks.start, side="right")])


def _is_near(sizes: Array, known: Array) -> Array:
    """The allocator may give a block that is larger than was asked for by a small remainder."""
    below = np.append(0, np.sort(known))[np.searchsorted(np.sort(known), sizes, side="right")]
    return np.asarray((below > 0) & (sizes - below <= np.where(below > _LARGE_BYTES, _LARGE_BYTES, _SMALL_REMAINDER)))


def sizes_at_their_most(blocks: Blocks, chosen: Array) -> Counter[int]:
    """Count the sizes of the chosen blocks that are alive when those together take the most."""
    return Counter(blocks.size[chosen & blocks.alive_at(int(blocks.level(blocks.size * chosen).argmax()))].tolist())


def _guess_by_size(blocks: Blocks, kinds: Array) -> None:
    """Unknown blocks with a gradient's size are its weight, up to two moments, and the gradient before it."""
    gradients = sizes_at_their_most(blocks, kinds == Kind.GRADIENTS)
    is_earlier, lasts = blocks.start == 0, blocks.end == blocks.moments
    for kind, copies, fits in (
        (
            Kind.PARAMETERS,
            1,
            lasts & (blocks.start < blocks.start[kinds == Kind.GRADIENTS].min(initial=blocks.moments)),
        ),
        (Kind.OPTIMIZER, _MOMENTS_OF_A_WEIGHT, lasts & is_earlier),
        (Kind.GRADIENTS, 1, ~lasts & is_earlier),
    ):
        wanted = Counter({size: copies * count for size, count in gradients.items()})
        wanted.subtract(blocks.size[(kinds == kind) & (is_earlier if kind is Kind.GRADIENTS else lasts)].tolist())
        for block in np.flatnonzero(fits & (kinds == Kind.OTHER) & blocks.having("kind", None)).tolist():
            if wanted[size := int(blocks.size[block])] > 0:
                kinds[block], wanted[size] = kind, wanted[size] - 1


def kinds_of(blocks: Blocks, stages: Stages) -> Array:
    """Return each block's Kind."""
    is_freed, is_recomputed = blocks.end < blocks.moments, blocks.having("recomputed", True)
    kinds = np.where(is_freed & (blocks.start > 0), Kind.TEMPORARY, Kind.OTHER)
    # A tensor that is kept for backward is there when that begins, and one that a leak holds is there for good.
    backward_begins = next_start(blocks, stages.backward)
    is_kept = stages.forward & (blocks.end > backward_begins) & (is_freed | ~blocks.having("modules", None))
    kinds[is_kept | (is_recomputed & stages.backward)] = Kind.ACTIVATIONS
    outlives_backward = blocks.end >= next_start(blocks, ~stages.backward)
    # So does a library's workspace for autograd's thread, which has no weight's size and is never freed.
    weights = blocks.size[blocks.having("kind", "parameters")]
    is_workspace = ~is_freed & (len(weights) > 0) & ~_is_near(blocks.size, weights)
    kinds[stages.backward & ~is_recomputed & outlives_backward & ~is_workspace] = Kind.GRADIENTS
    kinds[blocks.having("in_optimizer", True) & ~is_freed] = Kind.OPTIMIZER
    for kind in Kind:
        kinds[blocks.having("kind", kind.name.lower())] = kind
    _guess_by_size(blocks, kinds)
    return kinds


def with_backward_placed(blocks: Blocks) -> Blocks:
    """Give the blocks that autograd's thread makes with no stack the place of what that part of backward undoes.

    Each part frees what its forward has kept as soon as it is done, so that is the next such block to go.
    """
    stages = Stages.of(blocks)
    is_bare = stages.backward & blocks.having("operator", None) & blocks.having("location", None)
    is_bare &= blocks.having("model_location", None) & blocks.having("modules", None)
    kept = np.flatnonzero(
        stages.forward & (blocks.end > next_start(blocks, stages.backward)) & (blocks.end < blocks.moments)
    )
    if not len(kept) or not is_bare.any():
        return blocks
    kept = kept[np.argsort(blocks.end[kept], kind="stable")]
    undone = kept[np.searchsorted(blocks.end[kept], blocks.start).clip(max=len(kept) - 1)]
    site = np.where(is_bare, len(blocks.sites) + blocks.site[undone], blocks.site)
    return replace(blocks, site=site, sites=[*blocks.sites, *(each._replace(backward=True) for each in blocks.sites)])
