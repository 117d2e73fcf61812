"""Notes the most memory that PyTorch's tensors have taken at once."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import torch

from .boundaries import has_gpu
from .log import Log


class Peak:
    """The peak since the program began, even if the program resets PyTorch's own figure."""

    def __init__(self, log: Log) -> None:
        self._log, self._bytes = log, 0
        if has_gpu():
            self._reset = torch._C._cuda_resetPeakMemoryStats
            torch._C._cuda_resetPeakMemoryStats = self._read_and_reset

    def _read(self) -> None:
        if has_gpu() and torch.cuda.is_initialized():
            peaks = map(torch.cuda.max_memory_allocated, range(torch.cuda.device_count()))
            self._bytes = max(self._bytes, *peaks)

    def _read_and_reset(self, device: Any) -> Any:
        with suppress(Exception):
            self._read()
        return self._reset(device)

    def note(self, is_final: bool) -> None:
        """Log the peak on the GPU where it is highest."""
        self._read()
        if self._bytes:
            self._log.write(peak_memory_bytes=self._bytes, is_final=is_final)
