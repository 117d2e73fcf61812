"""Switches PyTorch's profiler on and off, and puts marks into whatever is tracing the program."""

from __future__ import annotations

import json
import os
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from . import sampling
from .boundaries import has_gpu

open_range = torch.autograd._record_function_with_args_enter
close_range = torch.autograd._record_function_with_args_exit
_FIRST_CUDA_WITH_SAFE_TEARDOWN = 12, 6
_TEARDOWN_S = 0.2
_SILENT = "6"  # above all of its levels, as it is by default once it has started


def mark(name: str) -> None:
    """Mark this moment for nsys and for PyTorch's profiler. facts/schema.py lists the names."""
    handle = open_range(f"kpipe::mark {name}")
    if torch.version.cuda:
        torch.cuda.nvtx.mark(f"kpipe::mark {name}")
    sampling.note_mark(f"kpipe::mark {name}")
    close_range(handle)


def is_taken() -> bool:
    """Say whether a profiler of PyTorch's is running. There can be only one."""
    return bool(torch.autograd._profiler_enabled() or getattr(torch.autograd.profiler, "_is_profiler_enabled", False))


def can_tear_down() -> bool:
    """Say whether CUPTI can be unloaded. Otherwise it goes on slowing each launch after the profiler has stopped."""
    version = tuple(map(int, (torch.version.cuda or "0").split(".")))
    return version >= _FIRST_CUDA_WITH_SAFE_TEARDOWN and os.environ.get("TEARDOWN_CUPTI", "1") == "1"


@contextmanager
def _by_default(variable: str, value: str) -> Iterator[None]:
    """Set an environment variable for the block, unless the user has."""
    is_users = variable in os.environ
    os.environ.setdefault(variable, value)
    try:
        yield
    finally:
        if not is_users:
            del os.environ[variable]


def _start_quietly(profiler: Any) -> None:
    """The first of every thousand times that it sees a block freed which it did not see made, it prints a warning."""
    earlier = torch.empty(1, device="cpu")
    profiler.start()
    own = os.dup(2)
    try:
        with Path(os.devnull).open("w") as nowhere:
            os.dup2(nowhere.fileno(), 2)
            del earlier
    finally:
        os.dup2(own, 2)
        os.close(own)


def note_tensors(tensors: list[tuple[object, ...]]) -> None:
    """Add the tensors that last from step to step to the trace that is running."""
    torch.autograd._add_metadata_json("kpipe_tensors", json.dumps(tensors))


class Profiler:
    """A running profiler. For the host alone it leaves CUPTI to nsys."""

    def __init__(self, path: Path, with_kernels: bool) -> None:
        self._path, self._with_kernels = path, with_kernels and has_gpu()
        activities = [torch.profiler.ProfilerActivity.CPU]
        if self._with_kernels:
            activities.append(torch.profiler.ProfilerActivity.CUDA)
            torch.cuda.synchronize()  # so that the trace has no kernels whose calls it missed
        # Under nsys the profiler would print that CUPTI is taken, although it does not need it.
        with warnings.catch_warnings(), _by_default("KINETO_LOG_LEVEL", _SILENT):
            warnings.simplefilter("ignore")  # they are about schedules, and none of the user's business
            self._profiler = torch.profiler.profile(activities=activities, record_shapes=True, profile_memory=True)
            _start_quietly(self._profiler)

    def note(self, **figures: float) -> None:
        """Add figures to the trace."""
        self._profiler.add_metadata_json("kpipe", json.dumps(figures))

    def stop(self, tear_down: bool = False) -> None:
        """Stop recording. With `tear_down`, leave the program as fast as it was before."""
        if not (tear_down and self._with_kernels and can_tear_down()):
            self._profiler.stop()
            return
        with _by_default("TEARDOWN_CUPTI", "1"):
            self._profiler.stop()
            for _ in range(2):  # a thread of the profiler's gets ready, and then acts in the next call of CUDA
                time.sleep(_TEARDOWN_S)
                torch.cuda.synchronize()

    def save(self) -> None:
        """Write the trace. Its file appears only when it is whole."""
        draft = self._path.with_suffix(".part")
        self._profiler.export_chrome_trace(str(draft))
        draft.replace(self._path)
