"""The work that one process asked of one GPU, in the order in which it asked."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kpipe.analysis.activity_columns import CALL_NS, KERNEL_ID, TID
from kpipe.analysis.attribution.classifier import PRODUCTS
from kpipe.analysis.attribution.labels import LABELS, LabelledKernel
from kpipe.analysis.roofline.profiles import KERNEL_AND_SHAPE
from kpipe.analysis.timeline.occupancy import SHARE_NS
from kpipe.core.arrays import EARLIEST_NS, NONE, Array, factorize
from kpipe.engine.context import Context
from kpipe.engine.declarations import Column, Resource
from kpipe.engine.handover import KIND
from kpipe.facts.schema import ActivityKind, Mark

_DIRECTION = Column(
    "direction",
    np.int8,
    "1 for a copy from the host to the GPU, -1 for one back, and else 0.",
    sql="CASE transfer WHEN 'host_to_device' THEN 1 WHEN 'device_to_host' THEN -1 ELSE 0 END::TINYINT",
)
READS: list[Resource] = [CALL_NS, KERNEL_AND_SHAPE, SHARE_NS, LABELS, "_waits", "_api_calls", "_marks", "_ranges"]
_UPDATES = "SELECT start_ns, end_ns FROM _ranges WHERE starts_with(name, 'Optimizer.step#')"
_SCRAMBLE = np.uint64(0x9E3779B97F4A7C15)

# A program loads code when it has compiled a kernel, and allocates while it warms up.
_NOTABLE_CALLS = """
SELECT process::BIGINT, start_ns, contains(name, 'Load') FROM _api_calls
WHERE regexp_matches(name, '^cu(da)?((Module|Library)Load|Malloc(Host)?$|MemAlloc(_v2)?$|MemCreate|HostAlloc)')
ORDER BY start_ns
"""


@dataclass
class HostCalls:
    """When processes made the calls that say what a step was doing. Each array is in order of time."""

    process: Array
    start_ns: Array
    is_load: Array

    @classmethod
    def read(cls, context: Context) -> "HostCalls":
        """Read those of all processes."""
        return cls(*context.arrays(_NOTABLE_CALLS))

    def times(self, process: int, loads: bool) -> Array:
        """Return when a process loaded code, or else when it allocated memory."""
        return np.asarray(self.start_ns[(self.process == process) & (self.is_load == loads)])


def running_sum(values: Array) -> Array:
    """Return the sum of the values before each position, with one more entry for the end."""
    sums = np.zeros(len(values) + 1, np.int32 if values.dtype == bool else values.dtype)
    np.cumsum(values, out=sums[1:])
    return sums


def scrambled(values: Array) -> Array:
    """Return numbers whose sum tells one set of values from another."""
    return np.asarray(((values.astype(np.uint64) + np.uint64(1)) * _SCRAMBLE) ** np.uint64(3))


def call_order(context: Context, ids: Array) -> tuple[Array, Array]:
    """Return these activities in the order of their calls, and the times of those.

    One whose call the trace lacks goes with the activity that started before it.
    """
    call_ns, has_call = context.column(CALL_NS, ids), context.column(TID, ids) != NONE
    if has_call.any() and not has_call.all():
        previous = np.maximum.accumulate(np.where(has_call, np.arange(len(ids)), NONE))
        call_ns = np.append(call_ns, EARLIEST_NS)[previous]
    order = np.argsort(call_ns, kind="stable")
    return ids[order], call_ns[order]


class Sequence:
    """Some of one process's activities on one GPU. A position is an index into any of its arrays."""

    def __init__(self, context: Context, process: int, ids: Array, call_ns: Array) -> None:
        self._context = context
        self.process, self.ids, self.call_ns = process, ids, call_ns
        self.kernel_ids, self.symbol = factorize(context.column(KERNEL_ID, ids))  # transfers and graphs share one
        self.busy_before = running_sum(context.column(SHARE_NS, ids))

    def __len__(self) -> int:
        return len(self.ids)

    def column(self, column: Column) -> Array:
        """Return a column's value for each position."""
        return self._context.column(column, self.ids)

    def part(self, positions: Array) -> "Sequence":
        """Return the sequence of only these positions."""
        return Sequence(self._context, self.process, self.ids[positions], self.call_ns[positions])

    @cached_property
    def _kernels(self) -> list[LabelledKernel | None]:
        by_id = {kernel.kernel_id: kernel for kernel in self._context.read(LABELS)}
        return [by_id.get(kernel_id) for kernel_id in self.kernel_ids.tolist()]

    def _where(self, is_chosen: Callable[[LabelledKernel], bool]) -> Array:
        return np.asarray(np.array([bool(each and is_chosen(each)) for each in self._kernels])[self.symbol])

    def of_category(self, *categories: str) -> Array:
        """Say for each position whether it is a kernel of one of these categories."""
        return self._where(lambda kernel: kernel.category in categories)

    @cached_property
    def function(self) -> Array:
        """A number for what each launch does, which the variants of a kernel for other shapes share."""
        names = [
            (each.category if each.category in PRODUCTS else each.label.partition("<")[0]) if each else ""
            for each in self._kernels
        ]
        return np.asarray(np.unique(names, return_inverse=True)[1].astype(np.int32)[self.symbol])

    @cached_property
    def is_product(self) -> Array:
        return self.of_category(*PRODUCTS)

    @cached_property
    def is_update(self) -> Array:
        """Whether it is an optimiser's, by its name or by the range that PyTorch's profiler puts around each update."""
        found = self._where(lambda kernel: kernel.category == "optimizer" and "leaves_weights" not in kernel.traits)
        for start_ns, end_ns in self._context.tuples(f"{_UPDATES} AND process = {self.process}"):
            found[slice(*np.searchsorted(self.call_ns, [start_ns, end_ns]))] = True
        return found

    @cached_property
    def update_signature(self) -> Array:
        """Numbers whose sum over a step is the same for steps that update the same weights, and 0 for no update."""
        return np.asarray(scrambled(self.column(KERNEL_AND_SHAPE)) * self.is_update)

    @cached_property
    def is_kernel(self) -> Array:
        """A graph that was recorded as a whole counts too."""
        return np.asarray(self.column(KIND) != ActivityKind.TRANSFER)

    @cached_property
    def is_upload(self) -> Array:
        return np.asarray(self.column(_DIRECTION) > 0)

    @cached_property
    def is_download(self) -> Array:
        return np.asarray(self.column(_DIRECTION) < 0)

    def _at_times(self, query: str, offset: int) -> Array:
        """Mark for each time the position of the next call, moved by `offset`."""
        (times_ns,) = self._context.arrays(f"{query} AND process = {self.process}")
        positions = np.searchsorted(self.call_ns, times_ns, side="right") + offset
        return np.isin(np.arange(len(self)), positions, kind="table")

    @cached_property
    def is_awaited(self) -> Array:
        """Whether the host waits for the GPU before it asks for more."""
        return self._at_times("SELECT start_ns FROM _waits WHERE true", -1)

    @cached_property
    def follows_mark(self) -> Array:
        """Whether it is the first after a boundary that the hook saw."""
        return self._at_times(f"SELECT time_ns FROM _marks WHERE key = '{Mark.STEP}'", 0)

    def next_call(self, positions: Array) -> Array:
        """Move each position that lies inside a graph launch to the start of the next call."""
        after = np.searchsorted(self.call_ns, self.call_ns[positions - 1], side="right")
        return np.asarray(np.where(positions > 0, after, 0))
