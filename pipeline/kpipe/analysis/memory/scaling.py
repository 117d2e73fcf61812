"""Finds how much of each block grows with the batch. All does, but what has to do with the weights alone."""

from collections import Counter

import numpy as np

from kpipe.analysis.memory.blocks import Blocks
from kpipe.analysis.memory.kinds import Kind, Stages, sizes_at_their_most
from kpipe.core.arrays import Array, groups

_GRAIN = 512


def _most_at_once(blocks: Blocks, chosen: Array) -> int:
    moments = np.append(blocks.start[chosen], blocks.end[chosen])
    changes = np.repeat([1, -1], len(chosen))
    return int(np.cumsum(changes[np.lexsort((changes, moments))]).max())


def _share_of_casts(blocks: Blocks, candidates: Array, weights: Counter[int]) -> Array:
    """Autocast keeps a copy of half the size of each weight. Any more blocks of that size are not those."""
    halves = Counter[int]()
    for size, count in weights.items():
        halves[-(-size // (2 * _GRAIN)) * _GRAIN] += count
    found, shares, covered = np.flatnonzero(candidates), np.zeros(len(blocks.size)), 0
    for size, members in groups(blocks.size[found]).items():
        if size in halves:
            at_once = _most_at_once(blocks, found[members])
            shares[found[members]] = min(1, halves[size] / at_once)
            covered += size * min(at_once, halves[size])
    is_autocast = 2 * covered >= sum(size * count for size, count in halves.items())
    return shares if is_autocast or blocks.having("operator", "aten::_to_copy").any() else 0 * shares


def batch_shares(blocks: Blocks, stages: Stages, kinds: Array) -> Array:
    """Return for each block the share of it that is in proportion to the batch."""
    weights = sizes_at_their_most(blocks, kinds == Kind.PARAMETERS) or sizes_at_their_most(
        blocks, kinds == Kind.GRADIENTS
    )
    is_lasting = np.isin(kinds, [Kind.PARAMETERS, Kind.GRADIENTS, Kind.OPTIMIZER]) | stages.optimizer
    is_set_up = (kinds == Kind.OTHER) & (blocks.end == blocks.moments) & blocks.having("modules", None)
    is_set_up |= blocks.having("kind", "other")
    shares = np.where(is_lasting | is_set_up, 0.0, 1.0)

    may_be_cast = (kinds == Kind.ACTIVATIONS) if stages.backward.any() else stages.forward
    is_cast = _share_of_casts(blocks, may_be_cast & blocks.having("operator", None, "aten::_to_copy"), weights)
    shares *= 1 - is_cast
    # Backward makes each weight's gradient as a temporary first.
    of_weights = [size // part for size in weights for part in (1, 2)]
    of_the_batch = blocks.size[stages.forward & (kinds == Kind.ACTIVATIONS) & (shares > 0)]
    shares[stages.backward & np.isin(blocks.size, of_weights) & ~np.isin(blocks.size, of_the_batch)] = 0
    return shares
