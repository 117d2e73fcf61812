"""Adds up what each module keeps for backward, and replays a step as if a class of modules were checkpointed."""

from collections import Counter, defaultdict
from collections.abc import Iterator

import numpy as np

from kpipe.analysis.memory.blocks import Blocks
from kpipe.analysis.memory.kinds import Kind, Stages, next_start
from kpipe.core.arrays import NONE, Array

_MOST_CLASSES = 12
_STATISTICS = 32  # times smaller than their operator's result, at least


def kept_bytes(blocks: Blocks, stages: Stages, kinds: Array) -> Counter[tuple[str, str]]:
    """Return by path and class what each module keeps, with those in it, when all together keep the most."""
    is_kept = (kinds == Kind.ACTIVATIONS) & stages.forward
    is_kept &= blocks.alive_at(int(blocks.level(blocks.size * is_kept).argmax()))
    by_site, found = np.bincount(blocks.site, blocks.size * is_kept), Counter[tuple[str, str]]()
    for site in np.flatnonzero(by_site).tolist():
        found.update(dict.fromkeys(blocks.sites[site].chain, int(by_site[site])))
    return found


def _calls(blocks: Blocks, stages: Stages, class_name: str) -> Iterator[Array]:
    """Yield the blocks that each call of such a module makes in its forward pass."""
    numbers: defaultdict[str, int] = defaultdict(lambda: len(numbers))
    paths = [next((path for path, name in site.chain if name == class_name), None) for site in blocks.sites]
    instance = np.where(
        stages.forward, np.array([NONE if path is None else numbers[path] for path in paths])[blocks.site], NONE
    )
    for call in np.split(np.arange(len(instance)), np.flatnonzero(np.diff(instance)) + 1):
        if instance[call[0]] != NONE:
            yield call


def _result(blocks: Blocks, call: Array, left_at: int) -> int:
    """Return the last block that outlives a call, other than the small statistics that a norm makes last."""
    left = call[blocks.end[call] > left_at]
    largest_of_site = np.zeros(len(blocks.sites), np.int64)
    np.maximum.at(largest_of_site, blocks.site[call], blocks.size[call])
    # An operator's workspace can be far larger than anything that is left.
    largest = largest_of_site[blocks.site[left]].clip(max=blocks.size[left].max())
    return int(left[_STATISTICS * blocks.size[left] >= largest][-1])


def _peak_when_checkpointed(blocks: Blocks, stages: Stages, kinds: Array, shares: Array, class_name: str) -> float:
    """What a call has kept goes when it returns, and is made again when its backward begins.

    Its result stays until then, as the next call's input. Autocast's copies of the weights stay to the end of forward.
    """
    backward_begins = next_start(blocks, stages.backward)
    end, goes, returns = blocks.end.copy(), blocks.end.copy(), blocks.end.copy()
    for call in _calls(blocks, stages, class_name):
        kept, left_at = call[kinds[call] == Kind.ACTIVATIONS], blocks.start[call[-1]] + 1
        if len(kept):
            result = _result(blocks, call, left_at)
            again_at = blocks.end[kept].min()
            kept = kept[kept != result]
            goes[kept], returns[kept] = left_at, max(left_at, again_at - 1)
            end[result] = max(end[result], again_at)
    copies_go = np.clip(backward_begins, goes, returns)
    away = blocks.level(blocks.size * shares, goes, returns) + blocks.level(
        blocks.size * (1 - shares), copies_go, returns
    )
    return float((blocks.level(blocks.size, end=end) - away).max())


def checkpointed(blocks: Blocks, stages: Stages, kinds: Array, shares: Array) -> Iterator[tuple[str, int, float]]:
    """Yield the repeated classes that keep the most, each with its count and the peak that it would leave."""
    by_class, modules = Counter[str](), Counter[str]()
    for (_, class_name), size in kept_bytes(blocks, stages, kinds).items():
        by_class[class_name] += size
        modules[class_name] += 1
    done = {name for site in blocks.sites if site.recomputed for _, name in site.chain}
    for name in [name for name, _ in by_class.most_common() if modules[name] > 1 and name not in done][:_MOST_CLASSES]:
        yield name, modules[name], _peak_when_checkpointed(blocks, stages, kinds, shares, name)
