"""The list of the fixes that kpipe can propose."""

from collections.abc import Sequence
from typing import Protocol

from kpipe.analysis.prediction.fixes import (
    Proposal,
    attention_backend,
    channels_last,
    cuda_graphs,
    cudnn_benchmark,
    fuse,
    fused_optimizer,
    host_work,
    kernel,
    loader,
    mixed_precision,
    overlap_communication,
    pin_memory,
    recompiles,
    remove_sync,
    tensor_cores,
)
from kpipe.analysis.prediction.needs import Need
from kpipe.analysis.prediction.step import TABLES, Step
from kpipe.instrument.in_pytorch.tuning.change import LiveChange


class KnownFix(Protocol):
    """What each file in the folder fixes defines."""

    @property
    def NEEDS(self) -> Sequence[Need]: ...

    def propose(self, step: Step) -> Proposal | list[Proposal] | None: ...


# By code. Changes are made in this order, so the work that a graph cannot hold is gone before graphs are formed.
FIXES: dict[str, KnownFix] = {
    "attention_backend": attention_backend,
    "recompiles": recompiles,
    "cudnn_benchmark": cudnn_benchmark,
    "pin_memory": pin_memory,
    "remove_sync": remove_sync,
    "host_work": host_work,
    "fused_optimizer": fused_optimizer,
    "mixed_precision": mixed_precision,
    "tensor_cores": tensor_cores,
    "channels_last": channels_last,
    "fuse": fuse,
    "kernel": kernel,
    "overlap_communication": overlap_communication,
    "cuda_graphs": cuda_graphs,
}
# Those that `kpipe tune` can really make, each with its code. Where the plan is silent, they are tried in this order.
LIVE_CHANGES: dict[type[LiveChange], str] = {
    loader.MoreWorkers: "host_work",
    pin_memory.PinnedBatches: "pin_memory",
    attention_backend.OtherAttention: "attention_backend",
    attention_backend.OtherCompiledAttention: "attention_backend",
    tensor_cores.Tf32: "tensor_cores",
    mixed_precision.Autocast: "mixed_precision",
    channels_last.ChannelsLast: "channels_last",
    fused_optimizer.FusedOptimiser: "fused_optimizer",
    fuse.Compile: "fuse",
    cuda_graphs.CudaGraphs: "cuda_graphs",
    cudnn_benchmark.CudnnBenchmark: "cudnn_benchmark",
}
READS = [
    *TABLES,
    *remove_sync.TABLES,
    *kernel.TABLES,
    *host_work.TABLES,
    *recompiles.TABLES,
    *channels_last.TABLES,
    *overlap_communication.TABLES,
]  # the public tables that a step and its fixes read


def unmet_need(code: str, step: Step) -> Need | None:
    """Return the first need of a fix that a step does not meet."""
    return next((need for need in FIXES[code].NEEDS if not need.holds(step)), None)


def propose(code: str, step: Step) -> list[Proposal]:
    """Return what a fix proposes for a step, if it is possible there and has something to change."""
    found = None if unmet_need(code, step) else FIXES[code].propose(step)
    return [found] if isinstance(found, Proposal) else found or []
