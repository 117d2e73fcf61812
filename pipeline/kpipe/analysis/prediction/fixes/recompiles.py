"""Proposes to stop code from being compiled again and again in the steps that count."""

import numpy as np

from kpipe.analysis.prediction import changes
from kpipe.analysis.prediction.fixes import Proposal, attention_backend, host_place_of
from kpipe.analysis.prediction.needs import Need
from kpipe.analysis.prediction.step import Step
from kpipe.analysis.prediction.timeline import Case, Timeline, Traced
from kpipe.core import database
from kpipe.core.arrays import Array
from kpipe.core.text import shortened

NEEDS: list[Need] = []
TABLES = ["recompiles"]
_KERNEL_TIME = (1.3, 1.05, 1)  # padding and kernels for any shape cost some
_HOW = {
    "pytorch": "Pad the inputs to a few sizes, or give torch.compile dynamic=True. Pass changing numbers as tensors.",
    "jax": "jax.jit compiles for each new shape and static argument. Pad the inputs to a few sizes, and jit only once.",
    "cupy": "Make each RawKernel or ElementwiseKernel once, and pass sizes as arguments and not in its source.",
    "cuda": "Compile each kernel once, and pass sizes as arguments.",
}


def claimed(traced: Traced) -> Array:
    """Return the stalls in which the host compiles."""
    return np.asarray(traced.is_stall & traced.where("host_cause", "compiling") & ~attention_backend.claimed(traced))


def _change(timeline: Timeline, case: Case) -> None:
    traced, graph = timeline.traced, timeline.graph
    is_compilers = traced.where("host_cause", "compiling") & ~attention_backend.claimed(traced)
    changes.drop_kernels(timeline, traced.is_kernel & is_compilers[graph.first_followed()])
    graph.own_ns[is_compilers] = 0
    graph.own_ns[traced.is_kernel] *= _KERNEL_TIME[case]


def propose(step: Step) -> Proposal | None:
    """Propose it if there are such stalls. It says who is compiled again and why, where the capture has that."""
    traced, remedy = step.slowest.traced, _HOW[step.framework]
    if not (stalls := claimed(traced)).any():
        return None
    for row in database.rows(step.connection, "FROM recompiles")[-1:]:
        who = shortened(f"{row['function']}() at {row['location']}")
        remedy = f"torch.compile compiles {who} again, since this guard fails: {row['reason']}. {remedy}"
    return Proposal("Stop compiling in the loop", remedy, _change, **host_place_of(traced, stalls))
