"""Says what the stack of an allocation was doing, and at which line."""

import re
from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import Any

Frame = tuple[str, int, str]  # a file, a line and a function
_INSTALLED = re.compile(r".*/(?:site|dist)-packages/(.+)")
_PLUMBING = re.compile(
    r"<|.*(/lib/python\d[^/]*/(?!site-|dist-)|torchinductor_|-packages/(torch|functorch|triton)/)"
    r"|(.*/)?torch/(_\w+|nn|optim|autograd|utils|cuda|amp|distributed|functional)[/.]"  # in a build from source
)
_MAKES_WEIGHTS = re.compile(
    r"torch/nn/modules/\w+\.py:(_apply|__init__)$|:(from_pretrained|load_state_dict|_load_pretrained_model)$"
)
_IN_BACKWARD = re.compile(
    r"torch/autograd/(graph\.py:_engine_run_backward|function\.py:apply_boxed)|autograd::Engine|:backward$"
)
_RECOMPUTES = re.compile(r"torch/utils/checkpoint\.py:(recompute_fn|unpack_hook|backward)$")


def _shortened(file: str) -> str:
    """A snapshot does not say where the program ran, so the user's files keep only their names."""
    installed = _INSTALLED.fullmatch(file)
    return installed[1] if installed else PurePosixPath(file).name


def describe(stack: Sequence[Frame], has_stacks: bool) -> dict[str, Any]:
    """Return the columns of `memory_events` that a stack gives. Autograd's thread has no Python frames."""
    stack = [(file.replace("\\", "/"), line, function) for file, line, function in stack]
    names = [f"{file}:{function}" for file, _, function in stack]
    in_python = [frame for frame in stack if frame[0].endswith((".py", ">"))]
    editable = [frame for frame in in_python if not _PLUMBING.match(frame[0])]
    own = next((frame for frame in editable if not _INSTALLED.match(frame[0])), None)
    deeper = editable[0] if editable and editable[0] != own else None
    is_recomputed = any(map(_RECOMPUTES.search, names))
    calls_a_module = any(name.endswith("torch/nn/modules/module.py:_call_impl") for name in names)
    in_optimiser = any("torch/optim/" in name for name in names) and not calls_a_module
    function = in_python[0][2] if in_python and in_python[0][0].endswith("torch/nn/functional.py") else None
    return {
        "kind": "parameters" if any(map(_MAKES_WEIGHTS.search, names)) and not calls_a_module else None,
        "backward": has_stacks and (not in_python or is_recomputed or any(map(_IN_BACKWARD.search, names))),
        "recomputed": is_recomputed,
        "in_optimizer": in_optimiser and not any(map(_IN_BACKWARD.search, names)),
        "operator": function,
        "location": f"{_shortened(own[0])}:{own[1]}" if own else None,
        "model_location": f"{_shortened(deeper[0])}:{deeper[1]}" if deeper else None,
    }
