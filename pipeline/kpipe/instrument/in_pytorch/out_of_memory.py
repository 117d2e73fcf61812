"""Explains the out-of-memory error of which a program has died. It runs as the program exits.

A step that dies halfway has not shown what it needs. So if it died in a model, that is run once more on a part of the
same batch.
"""

from __future__ import annotations

import gc
import re
import traceback
from collections import Counter
from types import FrameType
from typing import Any

import torch

from . import places, tensors, whereabouts
from .boundaries import MODULE_CALL, Boundaries
from .memory import Memory, main_device

_UNITS = {"bytes": 1, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30}
_SIZE = r"([\d.]+) (bytes|[KMG]iB)"
_COPIES_IN_A_LOSS = 3  # of a model's outputs, in fp32
_STILL_TO_COME = 1.2  # beyond what a step had when it died after its forward pass


def _size(pattern: str, message: str) -> int | None:
    found = re.search(pattern, message)
    return round(float(found[1]) * _UNITS[found[2]]) if found else None


def _places(steps: list[tuple[FrameType, int]]) -> dict[str, str | None]:
    found: dict[str, str | None] = {"location": None, "model_location": None}
    for frame, line in steps:
        role, path = places.describe(frame.f_code.co_filename)
        if role == places.OWN:
            found = {"location": f"{path}:{line}", "model_location": None}
        elif role == places.LIBRARY:
            found["model_location"] = f"{path}:{line}"
    return found


def _still_missing(optimisers: list[Any], device: Any) -> int:
    """Return the bytes of the gradients and moments that a first step has yet to make."""
    missing = 0
    for optimiser in optimisers:
        for group in optimiser.param_groups:
            moments = 2 if "betas" in group else int(bool(group.get("momentum") or group.get("alpha")))
            for weights in (each for each in group["params"] if each.requires_grad and each.device == device):
                copies = (weights.grad is None) + moments * (not optimiser.state.get(weights))
                missing += copies * weights.numel() * weights.element_size()
    return missing


def _first_rows(thing: Any, batch: int, rows: int) -> Any:
    def cut(each: Any) -> Any:
        return each[:rows].detach() if torch.is_tensor(each) and each.dim() and len(each) == batch else each

    return torch.utils._pytree.tree_map(cut, thing)


def _bytes_of_a_call(model: Any, inputs: Any, mode: tuple[bool, Any], device: Any) -> int:
    """Return the most that a forward and a backward pass add to what is allocated."""
    (trains, dtype), before = mode, torch.cuda.memory_allocated(device)
    torch.cuda.reset_peak_memory_stats(device)
    with torch.set_grad_enabled(trains):
        with torch.autocast("cuda", dtype, enabled=dtype is not None):
            result = model(*inputs[0], **inputs[1])
        loss = result.get("loss") if isinstance(result, dict) else None
        ends = [each for each in tensors.tensors_in(result if loss is None else loss) if each.requires_grad]
        if ends:
            torch.autograd.backward([each.sum() for each in ends])
    return int(torch.cuda.max_memory_allocated(device) - before + _COPIES_IN_A_LOSS * 4 * sum(map(torch.numel, ends)))


def _probe(model: Any, inputs: Any, mode: tuple[bool, Any], optimisers: list[Any], device: Any) -> dict[str, int]:
    """Return what the whole batch would need, from the largest half, quarter and so on of it that runs."""
    batch = next((len(each) for each in tensors.tensors_in(inputs) if each.dim()), 0)
    buffers = [(each, each.clone()) for each in model.buffers()]
    for weights in (each for each in model.parameters() if each.requires_grad and each.grad is None and mode[0]):
        weights.grad = torch.zeros_like(weights)
    rows, fixed = batch // 2, torch.cuda.memory_allocated(device) + _still_missing(optimisers, device)
    try:
        while rows:
            try:
                added = _bytes_of_a_call(model, _first_rows(inputs, batch, rows), mode, device)
                return {"batch_size": batch, "fixed_bytes": fixed, "batch_bytes": added * batch // rows}
            except torch.cuda.OutOfMemoryError:
                rows //= 2
        return {"batch_size": batch}
    finally:
        for buffer, before in buffers:
            buffer.data.copy_(before)


def explain(error: BaseException, boundaries: Boundaries, memory: Memory) -> dict[str, Any]:
    """Return what was asked for and by which line, what held the rest, and what the step would need."""
    steps, device, message = list(traceback.walk_tb(error.__traceback__)), main_device(), str(error)
    frames, lasting = [frame for frame, _ in steps], memory.inventory()
    by_kind: Counter[str] = Counter()
    for (_, size), (kind, _) in lasting.items():
        by_kind[kind] += size
    requested = _size(f"Tried to allocate {_SIZE}", message)
    allocated = _size(f"{_SIZE} (?:is allocated by PyTorch|already allocated)", message)
    found = {
        "requested_bytes": requested,
        "allocated_bytes": allocated,
        **_places(steps),
        "lasting": dict(by_kind),
        "holders": tensors.holders(frames, set(lasting), device),
    }
    fixed = sum(by_kind.values()) + _still_missing(boundaries.optimisers, device)
    calls = [whereabouts.variables(each) for each in frames if each.f_code is MODULE_CALL.__code__]
    calls = [each for each in calls if not isinstance(each["self"], torch.nn.parallel.DistributedDataParallel)][:1]
    if any("/torch/optim/" in each.f_code.co_filename for each in frames[-2:]):
        return found | {"is_in_optimiser": True}
    if calls and device.type == "cuda":
        model, inputs = calls[0]["self"], (calls[0]["args"], calls[0]["kwargs"])
        del frames, steps
        traceback.clear_frames(error.__traceback__)
        gc.collect()
        try:
            return found | _probe(model, inputs, boundaries.last_mode, boundaries.optimisers, device)
        except Exception:  # its inputs may not be a batch in their first dimension
            return found
    if requested and allocated:
        growing = allocated - sum(by_kind.values()) + requested
        return found | {"fixed_bytes": fixed, "batch_bytes": round(_STILL_TO_COME * growing)}
    return found
