"""Simulates steps: the forward pass of the critical path method.

The steps are a graph of events. Each has a duration of its own, and begins when all that it follows have ended, each
after a lag. To ask what a change would do, change durations or lags, and simulate again. The first step only fills the
queues, as the steps before it had, and the others are timed.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from kpipe.core.arrays import NONE, Array, groups, is_one_of

# Measured on an H100: the least time from one kernel's end to the next one's start, and from a launch to its kernel.
STREAM_GAP_NS, GRAPH_GAP_NS, LAUNCH_LAG_NS = 1300, 150, 3000
GRAPH_LAUNCH_NS, GRAPH_NODE_NS = 10_000, 100  # what launching a graph costs the host, with no profiler
# For each kind of event: what its own time and the delay before it count as, in the table `critical_path`.
KINDS_ON_PATH = {
    "kernel": ("kernel", "launch"),
    "graph": ("kernel", "launch"),
    "transfer": ("transfer", "launch"),
    "launch": ("launch", "host"),
    "host": ("host", "host"),
    "wait": ("host", "host"),
    "loader": ("host", "host"),
}
DROPPED = -np.inf  # the lag of an edge that no longer holds anything back


@dataclass(slots=True)
class Event:
    """A row of the public table `step_events`, which explains the fields."""

    kind: str
    step_id: int
    start_ns: int
    end_ns: int
    own_ns: float
    follows: Sequence[int] = ()
    lags_ns: Sequence[float] = ()
    tracing_ns: float = 0
    not_before_ns: float | None = None
    guessed: bool = False
    activity_id: int | None = None
    phase_id: int | None = None
    tid: int | None = None
    place: int | None = None  # in the host's track

    def follow(self, event: int, lag_ns: float = 0) -> None:
        """Add an edge from an earlier event."""
        if event not in self.follows:
            self.follows, self.lags_ns = (*self.follows, event), (*self.lags_ns, lag_ns)


@dataclass
class Graph:
    """Events as arrays. The last three have an entry for each edge, in the order of `later`."""

    step_id: Array
    is_on_gpu: Array
    own_ns: Array
    not_before_ns: Array
    origin_ns: int  # when the first event began
    earlier: Array
    later: Array
    lag_ns: Array

    @classmethod
    def of(cls, events: pa.Table, with_tracing: bool = False) -> "Graph":
        """Make the graph of a table with the columns of Event, by default as it would be with no profiler."""
        origin_ns, follows = events["start_ns"][0].as_py(), events["follows"].combine_chunks()
        return cls(
            step_id=events["step_id"].to_numpy(),
            is_on_gpu=is_one_of(events["kind"], "kernel", "transfer", "graph"),
            own_ns=events["own_ns"].to_numpy() - (0 if with_tracing else events["tracing_ns"].to_numpy()),
            not_before_ns=events["not_before_ns"].fill_null(float(origin_ns)).to_numpy(),
            origin_ns=origin_ns,
            earlier=follows.flatten().to_numpy(),
            later=follows.value_parent_indices().to_numpy(),
            lag_ns=events["lags_ns"].combine_chunks().flatten().to_numpy(),
        )

    def copy(self) -> "Graph":
        """Return a graph whose times can be changed."""
        times = {name: getattr(self, name).copy() for name in ("own_ns", "not_before_ns", "lag_ns")}
        return replace(self, **times)

    def first_followed(self, among: Array | slice = slice(None)) -> Array:
        """Return for each event the one from which its first edge comes, or NONE. `among` picks edges."""
        found = np.full(len(self.own_ns), NONE)
        later, first = np.unique(self.later[among], return_index=True)
        found[later] = self.earlier[among][first]
        return found


@dataclass
class CriticalPath:
    """The events that decide the step's length, last first. Each adds its own time and a delay to one step."""

    events: Array
    own_ns: Array
    delay_ns: Array


class Simulation:
    """When each event of a graph starts and ends."""

    def __init__(self, graph: Graph) -> None:
        self._graph, starts = graph, graph.not_before_ns.tolist()
        edges = graph.earlier, graph.later, graph.own_ns[graph.earlier], graph.lag_ns
        for earlier, later, own_ns, lag_ns in zip(*(each.tolist() for each in edges), strict=True):
            if (ready := starts[earlier] + own_ns + lag_ns) > starts[later]:
                starts[later] = ready
        self._start_ns = np.array(starts)
        self._end_ns = self._start_ns + graph.own_ns

        on_gpu = np.flatnonzero(graph.is_on_gpu)
        steps = sorted((on_gpu[each] for each in groups(graph.step_id[on_gpu]).values()), key=lambda each: each[0])
        lasts = [step[::-1][self._end_ns[step[::-1]].argmax()] for step in steps]
        self._last = max(lasts, key=self._end_ns.__getitem__)
        self._timed_from_ns = self._end_ns[lasts[0]] if len(lasts) > 1 else graph.origin_ns
        self.timed_steps = max(1, len(lasts) - 1)
        self.is_timed = graph.step_id != (graph.step_id[lasts[0]] if len(lasts) > 1 else NONE)
        self.step_ns = float(self._end_ns[self._last] - self._timed_from_ns) / self.timed_steps

    @cached_property
    def critical_path(self) -> CriticalPath:
        graph, start_ns = self._graph, self._start_ns
        ready_ns = self._end_ns[graph.earlier] + graph.lag_ns
        holds = (ready_ns == start_ns[graph.later]) & (ready_ns > graph.not_before_ns[graph.later])
        held_by, walked = graph.first_followed(holds).tolist(), [self._last]
        while held_by[walked[-1]] != NONE:
            walked.append(held_by[walked[-1]])
        # Going back, the path passes each event's end and then its start. Where events overlap, it does not turn.
        times = np.column_stack([self._end_ns[walked], start_ns[walked]]).ravel()
        times = np.minimum.accumulate(np.append(times, -np.inf)).clip(min=self._timed_from_ns)
        is_reached = times[:-1:2] > self._timed_from_ns
        own_ns, delay_ns = (-np.diff(times) / self.timed_steps).reshape(-1, 2)[is_reached].T
        return CriticalPath(np.array(walked)[is_reached], own_ns, delay_ns)
