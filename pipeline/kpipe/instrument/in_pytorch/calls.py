"""Collects the calls of one step with copies of their real tensors, so that each can be run again by itself.

Power depends on the data, so zeros or random numbers would not do. All that is run again is run on the copies.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from types import FrameType
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

from .watching import Watcher

# Any other library's operator might talk to another rank or write a file.
_SAFE_LIBRARIES = ("aten", "flash_attn", "torchvision", "xformers")
_MOST_SAMPLES = 8
_TIMES_CACHE = 3  # samples are added until they are this much larger than the L2 cache, as a step's tensors are


@dataclass
class Call:
    """The calls of a step that have the same operator, shapes and types."""

    name: str
    has_host_tensor: bool
    count: int = 0
    samples: list[Callable[[], object]] = field(default_factory=list)
    kept_bytes: int = 0
    skipped: str | None = None  # the reason
    kernels: list[dict[str, Any]] = field(default_factory=list)  # of one call, once it has run alone


def _described(value: Any) -> object:
    if isinstance(value, torch.Tensor):
        return tuple(value.shape), value.stride(), value.dtype
    return repr(value) if isinstance(value, (int, str, torch.dtype)) else type(value)


def _extent(tensor: Any) -> int:
    """Return how many elements lie between a tensor's first and its last."""
    return tensor.numel() and 1 + sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride()))


def _copied(arguments: Any) -> Any:
    """Copy the tensors among the arguments with their strides. One that is given twice is copied once."""
    copies: dict[int, Any] = {}

    def copy(value: Any) -> Any:
        if isinstance(value, torch.Tensor) and id(value) not in copies:
            flat = value.detach().as_strided([_extent(value)], [1])
            copies[id(value)] = flat.clone().as_strided(value.shape, value.stride())
        return copies.get(id(value), value)

    return tree_map(copy, arguments)


def _is_plain(tensor: Any) -> bool:
    is_dense = tensor.layout == torch.strided and not tensor.is_nested and not tensor.is_quantized
    return bool(
        is_dense and (tensor.dim() == 0 or (tensor.is_cuda and tensor.device.index == torch.cuda.current_device()))
    )


def _run_inductor_kernel(kernel: Any, *arguments: Any, **keywords: Any) -> None:
    kernel.run(*arguments, stream=torch.cuda.current_stream().cuda_stream, **keywords)


class Collector(TorchDispatchMode):  # type: ignore[misc]
    """Sees PyTorch's operators as a dispatch mode, and Triton's kernels by watching the functions that launch them."""

    supports_higher_order_operators = True

    def __init__(self, watcher: Watcher, give_up: Callable[[Exception], None]) -> None:
        super().__init__()
        self.calls: dict[object, Call] = {}
        self._give_up = give_up
        self._is_copying = False
        self._room_bytes = torch.cuda.mem_get_info()[0] // 2
        self._cache_bytes = torch.cuda.get_device_properties(torch.cuda.current_device()).L2_cache_size
        if inductor := sys.modules.get("torch._inductor.runtime.triton_heuristics"):
            watcher.watch(inductor.CachingAutotuner.run, "call", self._on_inductor_kernel)
        if triton := sys.modules.get("triton.runtime.jit"):
            watcher.watch(triton.JITFunction.run, "call", self._on_triton_kernel)

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        """Let compiled code stay compiled."""
        return True

    def _note(self, name: str, function: Callable[..., object], arguments: Any, keywords: Any, is_safe: bool) -> None:
        leaves = tree_leaves((arguments, keywords))
        tensors = [each for each in leaves if isinstance(each, torch.Tensor)]
        if not any(each.is_cuda for each in tensors) or not all(map(_is_plain, tensors)):
            return
        call = self.calls.setdefault(
            (name, *map(_described, leaves)), Call(name, not all(each.is_cuda for each in tensors))
        )
        call.count += 1
        size = sum(_extent(each) * each.element_size() for each in tensors)
        if not is_safe:
            call.skipped = "not safe to repeat"
        elif size > self._room_bytes:
            call.skipped = None if call.samples else "too large for the free memory"
        elif len(call.samples) < _MOST_SAMPLES and call.kept_bytes < _TIMES_CACHE * self._cache_bytes:
            self._is_copying = True
            arguments, keywords = _copied((arguments, keywords))
            self._is_copying = False
            call.samples.append(partial(function, *arguments, **keywords))
            call.kept_bytes += size
            self._room_bytes -= size

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if any(each is not torch.Tensor for each in types):
            return NotImplemented  # a subclass such as DTensor comes back here with plain tensors
        try:
            if not self._is_copying and not getattr(func, "is_view", True) and not _changes_shape(func):
                self._note(func.name(), func, args, kwargs or {}, func.namespace in _SAFE_LIBRARIES)
            return func(*args, **(kwargs or {}))
        except Exception as error:
            self._give_up(error)  # the program must not see an error that it would not have had

    def _on_inductor_kernel(self, frame: FrameType) -> None:
        given = frame.f_locals
        launch = partial(_run_inductor_kernel, given["self"])
        self._note(given["self"].fn.__name__, launch, given["args"], given["kwargs"], True)

    def _on_triton_kernel(self, frame: FrameType) -> None:
        given = frame.f_locals
        launch = partial(given["self"].run, grid=given["grid"], warmup=given["warmup"])
        self._note(given["self"].fn.__name__, launch, given["args"], dict(given["kwargs"]), True)


def _changes_shape(operator: Any) -> bool:
    return torch.Tag.inplace_view in operator.tags
