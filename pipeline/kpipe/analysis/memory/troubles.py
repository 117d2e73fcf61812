"""Reports memory that grows, memory that the allocator cannot use, retries, and huge temporaries."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from kpipe.analysis.memory.blocks import Site
from kpipe.analysis.memory.kinds import Kind
from kpipe.analysis.memory.recording import Recording
from kpipe.core.arrays import Array
from kpipe.engine.context import Context

_WARM_UP_STEPS, _FEWEST_LEVELS, _MOSTLY = 2, 4, 0.8
_NOTABLE_GROWTH = 1e-5  # of the peak, in each step
_UNUSED, _LEAST_UNUSED_BYTES = 0.25, 1 << 30  # of what is reserved
_NOTABLE_ON_GPU = 0.05  # of its memory
_HUGE, _HUGE_TOGETHER, _LEAST_HUGE_BYTES = 0.08, 0.2, 1 << 28  # of the peak
_LOSS = re.compile("cross_entropy|log_softmax|nll_loss|(^|/)loss")


def place(site: Site) -> str | None:
    """Return a site's lines in words."""
    return ", from ".join(filter(None, [site.model_location, site.location])) or None


def _weightiest(recording: Recording, weights: Array) -> Site:
    blocks = recording.blocks
    has_place = ~blocks.having("location", None) | ~blocks.having("model_location", None)
    by_place = Counter[Site]()
    for number, weight in enumerate(np.bincount(blocks.site, weights * has_place).tolist()):
        by_place[Site(location=blocks.sites[number].location, model_location=blocks.sites[number].model_location)] += (
            weight
        )
    return next(iter(dict((+by_place).most_common(1))), Site())


def _levels(recording: Recording) -> Sequence[tuple[int, float]]:
    """Without the hook's, take what is allocated as each forward pass after an update begins."""
    if recording.log.levels:
        return recording.log.levels
    after_updates = np.flatnonzero(np.diff(recording.stages.optimizer.astype(int)) < 0) + 1
    return list(enumerate(recording.blocks.allocated_bytes[recording.blocks.start[after_updates] - 1].tolist()))


def _left_behind(recording: Recording, steps: int) -> Array:
    """Return the new blocks that are never freed, but for those that only take the place of an earlier step's."""
    blocks, kinds = recording.blocks, recording.kinds
    stays = (blocks.start > 0) & (blocks.end == blocks.moments) & np.isin(kinds, [Kind.OTHER, Kind.ACTIVATIONS])
    if steps > 1:
        return np.asarray(stays & (np.bincount(blocks.site, stays)[blocks.site] >= steps - 1))
    gone = Counter(blocks.size[(blocks.start == 0) & (blocks.end < blocks.moments) & (kinds == Kind.OTHER)].tolist())
    for block in np.flatnonzero(stays).tolist():
        stays[block] = gone[blocks.size[block]] <= 0
        gone[blocks.size[block]] -= 1
    return np.asarray(stays)


def growth(recording: Recording) -> float | None:
    """Return the bytes by which memory grows in a step, if it does so steadily."""
    steps, levels = np.array([each for each in _levels(recording) if each[0] >= _WARM_UP_STEPS]).reshape(-1, 2).T
    if len(steps) < _FEWEST_LEVELS or np.mean(np.diff(levels) > 0) < _MOSTLY:
        return None
    per_step = float((levels[-1] - levels[0]) / (steps[-1] - steps[0]))
    return per_step if per_step > _NOTABLE_GROWTH * recording.peak_bytes else None


def _report_growth(context: Context, recording: Recording) -> None:
    if not (per_step := growth(recording)):
        return
    blocks, log = recording.blocks, recording.log
    left = _left_behind(recording, 1 if log.levels else len(_levels(recording)))
    if any("cache" in (blocks.sites[each].model_location or "") for each in np.unique(blocks.site[left])):
        return  # a language model's keys and values grow by design, and go when it has ended its answer
    holder = next((each for each in log.holders if each.tensors >= _FEWEST_LEVELS), None)
    context.report(
        "memory_grows",
        step_bytes=per_step,
        steps=(log.limit_bytes - recording.peak_bytes) / per_step
        if log.limit_bytes and not log.out_of_memory
        else None,
        place=place(_weightiest(recording, blocks.size * left)),
        holder=holder and holder.name,
        held_bytes=holder and holder.bytes,
        holder_place=holder and holder.location,
    )


def _report_allocator(context: Context, recording: Recording) -> None:
    """Name the line that asks for most segments, or the line of the largest block if no segment was made meanwhile."""
    blocks, log, reserved = recording.blocks, recording.log, recording.peak_reserved_bytes
    segment_bytes = np.nan_to_num(np.diff(blocks.reserved_bytes, prepend=np.nan)).clip(min=0)[blocks.start]
    new_bytes = blocks.size * (blocks.start > 0)
    largest = _weightiest(recording, new_bytes * (new_bytes == new_bytes.max(initial=0)))
    words: dict[str, Any] = {
        "reserved_bytes": reserved,
        "segments_place": place(_weightiest(recording, segment_bytes)),
        "largest_place": None if segment_bytes.any() else place(largest),
        "setting": None if log.has_expandable_segments else "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True",
    }
    least_bytes = max(_LEAST_UNUSED_BYTES, _NOTABLE_ON_GPU * (log.limit_bytes or 0))
    if reserved and reserved - recording.peak_bytes > max(_UNUSED * reserved, least_bytes):
        context.report("memory_fragmented", unused_bytes=reserved - recording.peak_bytes, **words)
    fatal_retries = 1 if log.out_of_memory else 0  # that error has a finding of its own
    if (log.retries or 0) > fatal_retries:
        context.report("allocator_retries", retries=log.retries, **words)


def _report_huge(context: Context, recording: Recording) -> None:
    blocks, peak = recording.blocks, recording.blocks.allocated_bytes.max()
    passing = blocks.alive_at(blocks.peak) & np.isin(recording.kinds, [Kind.ACTIVATIONS, Kind.TEMPORARY])
    size = blocks.size.max(initial=0, where=passing)
    huge = passing & (blocks.size == size)
    if size < max(_HUGE * peak, _LEAST_HUGE_BYTES) or blocks.size[huge].sum() < _HUGE_TOGETHER * peak:
        return
    sites = [blocks.sites[each] for each in blocks.site[huge]]
    is_loss = any(_LOSS.search(text or "") for site in sites for text in (site.operator, site.model_location))
    operator = next((site.operator for site in sites if site.operator), None)
    context.report(
        "huge_logits" if is_loss else "huge_temporary",
        tensors=int(huge.sum()),
        each_bytes=size,
        share=blocks.size[huge].sum() / peak,
        operator=operator,
        workspace_setting="CUDNN_CONV_WSCAP_DBG" if "convolution" in (operator or "") else None,
        place=place(_weightiest(recording, huge)),
    )


def report(context: Context, recording: Recording) -> None:
    """Make the findings about one process."""
    for find in _report_growth, _report_allocator, _report_huge:
        find(context, recording)
