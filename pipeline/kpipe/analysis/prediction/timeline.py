"""The events of one rank on one GPU, as a fix sees them. A set of events is a mask, with an entry for each."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from kpipe.analysis.attribution.classifier import KernelClass
from kpipe.analysis.simulation.events import KINDS_ON_PATH, Graph, Simulation
from kpipe.core.arrays import NONE, Array, factorize, groups, is_one_of
from kpipe.core.database import Row

STALL_NS = 1_000_000


class Case(IntEnum):
    """How well a change works out. A constant that is uncertain is a tuple with a value for each."""

    WORST = 0
    LIKELY = 1
    BEST = 2


class Traced:
    """The rows of `step_events`, with their launches' places and their kernels' classes. No change alters these."""

    def __init__(self, rows: pa.Table, classes: Mapping[int, KernelClass]) -> None:
        self.rows = rows
        self._masks: dict[tuple[object, ...], Array] = {}
        self.is_kernel = self.where("kind", "kernel")
        kernel_ids, self._kernel = factorize(np.where(self.is_kernel, self["kernel_id"], NONE))
        self._classes = [classes.get(each) for each in kernel_ids.tolist()]
        # A copy from pageable memory to the GPU, or the call of one, or the wait for one
        self.is_upload = self.where("pageable", True) & self.where("transfer", "host_to_device")
        self.has_varying_shape = self.is_kernel & self.where("steady_shape", False)

    def __getitem__(self, column: str) -> Array:
        """Return a column of numbers, with NONE for NULL."""
        return np.asarray(self.rows[column].fill_null(NONE).to_numpy())

    def where(self, column: str, *values: object) -> Array:
        """Return the events that have one of these values in a column."""
        if (key := (column, *values)) not in self._masks:
            self._masks[key] = is_one_of(self.rows[column], *values)
        return self._masks[key]

    def kernels(self, is_chosen: Callable[[KernelClass], object]) -> Array:
        """Return the kernels whose class passes a test."""
        return np.asarray(np.array([bool(each and is_chosen(each)) for each in self._classes])[self._kernel])

    def of_class(self, aspect: str, *values: str) -> Array:
        """Return the kernels whose category, library, precision or layout is one of these."""
        return self.kernels(lambda each: getattr(each, aspect) in values)

    def with_trait(self, trait: str) -> Array:
        """Return the kernels that have one of the traits in kernel_rules.toml."""
        return self.kernels(lambda each: trait in each.traits)

    def before(self, kernels: Array) -> Array:
        """Return the host's work and calls for which the next kernel is one of these."""
        positions = np.where(self.is_kernel, np.arange(len(kernels)), len(kernels))
        following = np.minimum.accumulate(positions[::-1])[::-1]
        return np.asarray(np.append(kernels, False)[following] & self.where("kind", "host", "launch"))

    def in_operator(self, pattern: str) -> Array:
        """Return the host's work in the operators whose names hold this text."""
        names = self.rows["host_operator"].unique().drop_null().to_pylist()
        return self.where("host_operator", *(name for name in names if pattern in name))

    @cached_property
    def shapes_vary(self) -> bool:
        """Whether the shapes change from step to step.

        Then each step has kernels that most others lack. If only some steps have those, they do extra work, such as
        logging. The first step is left out, since it may be of another class.
        """
        steps = self["step_id"]
        uneven = set(steps[self.has_varying_shape].tolist())
        return bool(uneven) and uneven >= set(steps[self.is_kernel & (steps != steps[0])].tolist())

    @cached_property
    def is_stall(self) -> Array:
        """The host's work in gaps between two calls that are too long for any operator's dispatch."""
        is_host = self.where("kind", "host")
        gap = np.cumsum(~self.where("kind", "host", "loader"))
        return np.asarray(is_host & (np.bincount(gap, self["own_ns"] * is_host)[gap] > STALL_NS))

    def time_ns(self, events: Array) -> float:
        """Return the sum of some events' traced durations."""
        return float(self["own_ns"][events].sum())

    def weightiest(self, events: Array, column: str, weights: Array | None = None) -> Any:
        """Return the value of a column that has the most weight among some events, by default the most time."""
        weights, totals = self["own_ns"] if weights is None else weights, Counter[Any]()
        for value, weight in zip(self.rows[column].filter(events).to_pylist(), weights[events].tolist(), strict=True):
            totals[value] += 0 if value is None else weight
        return max(totals, key=totals.__getitem__, default=None)


@dataclass(eq=False)
class Timeline:
    """`graph` has the times that a change alters, and `gpu` the GPU's row of `summary`."""

    traced: Traced
    graph: Graph
    gpu: Row
    same_work: Array  # the kernels that got faster without doing less
    made: set[str] = field(default_factory=set)  # the codes of those fixes made so far that others must allow for
    floor_ns: float = 0  # what the step takes at least, where a change has hidden work that must still be done
    floor_kind: str = "kernel"  # what that work is
    loader_pace_ns: float = 0  # how often the loader's workers can have a step's input ready

    def hold_at(self, floor_ns: float, kind: str) -> None:
        """Note that the step cannot get shorter than this."""
        self.floor_ns, self.floor_kind = max((self.floor_ns, self.floor_kind), (floor_ns, kind))

    def copy(self) -> "Timeline":
        """Return a copy to make changes in."""
        return Timeline(
            self.traced, self.graph.copy(), self.gpu, self.same_work.copy(), loader_pace_ns=self.loader_pace_ns
        )

    @cached_property
    def simulation(self) -> Simulation:
        """The simulation of the graph, which must not change afterwards."""
        return Simulation(self.graph)

    @cached_property
    def step_ns(self) -> float:
        """The step's length. A host that starts ahead loses its lead in the end, so its own work is a lower bound."""
        on_host = self.simulation.is_timed & ~self.graph.is_on_gpu
        own_ns = self.graph.own_ns[on_host].round()
        busiest_ns = max((own_ns[each].sum() for each in groups(self.traced["tid"][on_host]).values()), default=0)
        host_ns = float(busiest_ns) / self.simulation.timed_steps
        return max(self.simulation.step_ns, host_ns, self.floor_ns, self.loader_pace_ns)

    def path_ns(self) -> Counter[str]:
        """Return the critical path's time by kind."""
        path, parts = self.simulation.critical_path, Counter[str]()
        floor_ns, floor_kind = max((self.floor_ns, self.floor_kind), (self.loader_pace_ns, "loader"))
        if floor_ns > self.simulation.step_ns:
            return Counter({floor_kind: round(floor_ns)})
        for kind, (own_kind, delay_kind) in KINDS_ON_PATH.items():
            chosen = self.traced.where("kind", kind)[path.events]
            parts[kind if kind == "loader" else own_kind] += int(path.own_ns[chosen].round().sum())
            parts[kind if kind == "loader" else delay_kind] += int(path.delay_ns[chosen].round().sum())
        return parts


Change = Callable[[Timeline, Case], None]
