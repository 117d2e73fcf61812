"""Simulates steps: the forward pass of the critical path method.

The steps are a graph of events. Each has a duration of its own, and begins when all that it follows have ended, each
after a lag. To ask what a change would do, change durations or drop edges, and simulate again. The first step only
fills the queues, as the steps before it had, and the others are timed.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from operator import attrgetter

GPU_KINDS = ("kernel", "transfer", "graph")
# Measured on an H100: the least time from one kernel's end to the next one's start, and from a launch to its kernel.
STREAM_GAP_NS, GRAPH_GAP_NS, LAUNCH_LAG_NS = 1300, 150, 3000
GRAPH_LAUNCH_NS, GRAPH_NODE_NS = 10_000, 100  # what launching a graph costs the host, with no profiler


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

    def follow(self, event: int, lag_ns: float = 0) -> None:
        """Add an edge from an earlier event."""
        if event not in self.follows:
            self.follows, self.lags_ns = (*self.follows, event), (*self.lags_ns, lag_ns)


values_of = attrgetter(*(each.name for each in fields(Event)))  # `Event(*values_of(event))` is a copy


class Simulation:
    """When each event ends, with the profiler's cost or without."""

    def __init__(self, events: Sequence[Event], with_tracing: bool = False) -> None:
        self.events = events
        origin_ns = events[0].start_ns
        starts: list[float] = []
        ends: list[float] = []
        holders: list[int | None] = []  # the event that decided each one's start
        last_of_step: dict[int, int] = {}
        for position, event in enumerate(events):
            start, held_by = event.not_before_ns or origin_ns, None
            for edge, earlier in enumerate(event.follows):
                ready = ends[earlier] + event.lags_ns[edge]
                if ready > start:
                    start, held_by = ready, earlier
            end = start + event.own_ns - (0 if with_tracing else event.tracing_ns)
            starts.append(start)
            ends.append(end)
            holders.append(held_by)
            if event.kind in GPU_KINDS and end >= ends[last_of_step.get(event.step_id, position)]:
                last_of_step[event.step_id] = position
        self.start_ns, self.end_ns, self._held_by, self._last_of_step = starts, ends, holders, last_of_step

        lasts = list(self._last_of_step.values())
        self.timed_steps = max(1, len(lasts) - 1)
        self.timed_from_ns = self.end_ns[lasts[0]] if len(lasts) > 1 else origin_ns
        self._last = max(lasts, key=self.end_ns.__getitem__)

    @property
    def step_ns(self) -> float:
        """The mean length of the timed steps."""
        return (self.end_ns[self._last] - self.timed_from_ns) / self.timed_steps

    def timed(self) -> Iterator[tuple[int, Event]]:
        """Yield the events of the timed steps, with their positions."""
        first_step = next(iter(self._last_of_step)) if len(self._last_of_step) > 1 else None
        return ((position, event) for position, event in enumerate(self.events) if event.step_id != first_step)

    def critical_path(self) -> Iterator[tuple[str, Event, float]]:
        """Yield the parts of the path that decides `step_ns`, last first: a kind, the event, and its ns in one step.

        The kinds are those of the table `critical_path`.
        """
        position: int | None = self._last
        reached = self.end_ns[self._last]
        while position is not None and reached > self.timed_from_ns:
            event, held_by = self.events[position], self._held_by[position]
            start = min(reached, max(self.start_ns[position], self.timed_from_ns))
            yield _KIND_ON_PATH[event.kind], event, (reached - start) / self.timed_steps
            reached = (
                self.timed_from_ns if held_by is None else min(start, max(self.end_ns[held_by], self.timed_from_ns))
            )
            if reached < start:
                yield "launch" if event.kind in GPU_KINDS else "host", event, (start - reached) / self.timed_steps
            position = held_by


_KIND_ON_PATH = {
    "kernel": "kernel",
    "graph": "kernel",
    "transfer": "transfer",
    "launch": "launch",
    "host": "host",
    "wait": "host",
    "loader": "host",
}
