"""Notes what PyTorch's allocator says of the whole program. facts/memory.py describes the figures."""

from __future__ import annotations

import os
import time
from contextlib import suppress
from typing import Any

import torch

from . import tensors, whereabouts
from .boundaries import Boundaries, has_gpu
from .log import Log

_LEVEL_EVERY_S, _FIRST_LEVELS, _MOST_LEVELS = 0.2, 8, 500


def main_device() -> Any:
    """Return the GPU on which PyTorch has the most memory, or the CPU if it has none."""
    if not (has_gpu() and torch.cuda.is_initialized()):
        return torch.device("cpu")
    return torch.device("cuda", max(range(torch.cuda.device_count()), key=torch.cuda.memory_reserved))


class Memory:
    """The peaks since the program began, even if it resets PyTorch's own, and the level between its steps."""

    def __init__(self, log: Log, boundaries: Boundaries) -> None:
        self._log, self._boundaries = log, boundaries
        self._allocated = self._reserved = 0
        self._figures: dict[str, Any] = {}
        self._levels: list[tuple[int, int]] = []
        self._level_at = 0.0
        self._device: Any = None
        boundaries.on_first_model = self._at_first_call
        if has_gpu():
            self._reset = torch._C._cuda_resetPeakMemoryStats
            torch._C._cuda_resetPeakMemoryStats = self._read_and_reset

    def _read(self) -> None:
        if has_gpu() and torch.cuda.is_initialized():
            devices = range(torch.cuda.device_count())
            self._allocated = max(self._allocated, *map(torch.cuda.max_memory_allocated, devices))
            self._reserved = max(self._reserved, *map(torch.cuda.max_memory_reserved, devices))

    def _read_and_reset(self, device: Any) -> Any:
        with suppress(Exception):
            self._read()
        return self._reset(device)

    def _at_first_call(self) -> None:
        """Note the peak of the set-up, which does not depend on the batch."""
        self._read()
        self._figures.setdefault("set_up_peak_bytes", self._allocated)

    def between_steps(self, number: int) -> None:
        """Note what is allocated: at each of the first steps, and then a few times a second."""
        if number == 0 or not self._device:
            self._levels, self._device = [], main_device()
        is_due = number < _FIRST_LEVELS or time.monotonic() > self._level_at + _LEVEL_EVERY_S
        if is_due and self._device.type == "cuda" and len(self._levels) < _MOST_LEVELS:
            figures = torch.cuda.memory_stats_as_nested_dict(self._device)
            self._levels.append((number, figures["allocated_bytes"]["all"]["current"]))
            self._level_at = time.monotonic()

    @property
    def models(self) -> list[Any]:
        """Those that the program has called."""
        return list(self._boundaries.models.values())

    def inventory(self) -> dict[tensors.Block, tuple[str, Any]]:
        """Return the blocks that last from step to step."""
        return tensors.inventory(self.models, self._boundaries.optimisers, main_device())

    def _of_the_gpu(self, device: Any) -> dict[str, Any]:
        free, total = torch.cuda.mem_get_info(device)
        allowed = getattr(torch.cuda, "get_per_process_memory_fraction", lambda _: 1)(device.index) * total
        beyond = max(0, total - free - torch.cuda.memory_reserved(device))
        settings = " ".join(os.environ.get(name, "") for name in ("PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF"))
        return {
            "device": device.index,
            "peak_reserved_bytes": self._reserved,
            "driver_bytes": beyond,
            "limit_bytes": int(min(allowed, total - beyond)),
            "retries": torch.cuda.memory_stats(device).get("num_alloc_retries"),
            "has_expandable_segments": "expandable_segments:True" in settings.replace(" ", ""),
        }

    def note(self, is_final: bool) -> None:
        """Log the figures of the GPU with the most memory in use. If the level has risen, look for who holds it."""
        self._read()
        if not self._allocated:
            return
        self._log.write(peak_memory_bytes=self._allocated, is_final=is_final)
        with suppress(RuntimeError):  # after some errors CUDA answers nothing more
            self._figures |= self._of_the_gpu(main_device())
        has_risen = len(self._levels) > 3 and self._levels[-1][1] > self._levels[2][1]
        if has_risen and "holders" not in self._figures:
            self._figures["holders"] = tensors.holders(whereabouts.frames(), set(self.inventory()), main_device())
        self._log.write(memory=self._figures | {"levels": self._levels})
