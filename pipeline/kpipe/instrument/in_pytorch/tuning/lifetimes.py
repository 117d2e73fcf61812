"""Finds out whether a program keeps a model's results, as in a list of predictions that it reads at its end."""

from __future__ import annotations

from typing import Any

import torch
from torch.multiprocessing.reductions import StorageWeakRef

from ..tensors import tensors_in


class Lifetimes:
    """Follows the memory of one model's results, so that views and detached tensors count too."""

    def __init__(self) -> None:
        self.are_kept = False
        self._returned_in: dict[Any, int] = {}  # the last step that returned each storage

    def note(self, result: Any, step: int) -> None:
        """Add a call's result. That of the last step may still be in the variable which this one will replace."""
        for tensor in tensors_in(result):
            if type(tensor) is torch.Tensor and tensor.layout == torch.strided:
                self._returned_in[StorageWeakRef(tensor.untyped_storage())] = step
        self._returned_in = {each: when for each, when in self._returned_in.items() if not each.expired()}
        self.are_kept |= min(self._returned_in.values(), default=step) < step - 1
