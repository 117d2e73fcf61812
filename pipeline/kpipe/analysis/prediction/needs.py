"""What a fix can need of a program and of its GPU. A fix is not offered where one of its needs fails."""

from collections.abc import Callable
from dataclasses import dataclass

from kpipe.analysis.prediction.step import Step
from kpipe.analysis.roofline.datasheets import architecture_of, rates_per_sm

_FRAMEWORKS = {"pytorch": "PyTorch", "jax": "JAX", "cupy": "CuPy", "cuda": "plain CUDA"}


@dataclass(frozen=True)
class Need:
    """A condition, and the words that complete "It needs" where it fails."""

    words: str
    holds: Callable[[Step], object]


def framework(*names: str) -> Need:
    """Return the need for a program in one of these frameworks."""
    return Need(
        f"a program in {' or '.join(_FRAMEWORKS[name] for name in names)}", lambda step: step.framework in names
    )


def pipe(name: str, words: str) -> Need:
    """Return the need for a GPU that has a pipe, such as tensor_tf32."""
    return Need(
        f"a GPU with {words}",
        lambda step: name in rates_per_sm(step.slowest.gpu["compute_capability"], step.slowest.gpu["name"]),
    )


def _has_own_memory(step: Step) -> bool:
    architecture = architecture_of(step.slowest.gpu["compute_capability"])
    return not (architecture and architecture.shares_memory)


OWN_MEMORY = Need("a GPU with memory of its own", _has_own_memory)
ALL_RANKS = Need(
    "the traces of all ranks, to tell communication from waiting",
    lambda step: not step.slowest.gpu["missing_ranks"],
)
