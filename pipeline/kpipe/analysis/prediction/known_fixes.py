"""The list of the fixes that kpipe can propose."""

from collections.abc import Callable

from kpipe.analysis.prediction.fixes import (
    Proposal,
    channels_last,
    cuda_graphs,
    fuse,
    host_work,
    kernel,
    mixed_precision,
    overlap_communication,
    pin_memory,
    remove_sync,
    tensor_cores,
)
from kpipe.analysis.prediction.step import TABLES, Step

# By code. Changes are made in this order, so the work that a graph cannot hold is gone before graphs are formed.
FIXES: dict[str, Callable[[Step], Proposal | None]] = {
    "pin_memory": pin_memory.propose,
    "remove_sync": remove_sync.propose,
    "host_work": host_work.propose,
    "mixed_precision": mixed_precision.propose,
    "tensor_cores": tensor_cores.propose,
    "channels_last": channels_last.propose,
    "fuse": fuse.propose,
    "kernel": kernel.propose,
    "overlap_communication": overlap_communication.propose,
    "cuda_graphs": cuda_graphs.propose,
}
READS = [*TABLES, *remove_sync.TABLES, *kernel.TABLES]  # the public tables that a step and its fixes read
