"""The changes that can be made to a step. Each alters the durations of events, or drops edges between them."""

from collections.abc import Callable, Collection, Iterator
from itertools import groupby

from kpipe.analysis.prediction.step import Case, Change, Timeline
from kpipe.analysis.simulation.events import GPU_KINDS, GRAPH_LAUNCH_NS, GRAPH_NODE_NS, LAUNCH_LAG_NS, Event
from kpipe.core.database import Row

# Up to this long, the host's work between two calls is taken as the framework's dispatch, and beyond it as the user's.
DISPATCH_NS = (150_000, 400_000, 1_000_000)
# From one kernel to the next. Tracing also lengthens a kernel by a fraction of a µs.
_SLACK_IN_GRAPH_NS = (700, 0, -400)


def host_gaps(timeline: Timeline) -> Iterator[list[Event]]:
    """Yield the host's work between two calls. It has an event for each phase that it passes through."""
    for is_host, events in groupby(timeline.events, lambda event: event.kind == "host"):
        if is_host:
            yield list(events)


def length_ns(events: list[Event]) -> float:
    """Return the sum of the events' own durations."""
    return sum(event.own_ns for event in events)


def _keep_edges(event: Event, is_kept: Callable[[int], bool]) -> None:
    kept = [(earlier, lag) for earlier, lag in zip(event.follows, event.lags_ns, strict=True) if is_kept(earlier)]
    event.follows, event.lags_ns = [earlier for earlier, _ in kept], [lag for _, lag in kept]


def use_graphs(timeline: Timeline, case: Case) -> None:
    """Launch the work as CUDA graphs. A graph ends where the host waits or does work of its own."""
    for gap in host_gaps(timeline):
        if length_ns(gap) < DISPATCH_NS[case]:
            for event in gap:
                event.own_ns = 0
    events, begins_graph, step_id = timeline.events, True, None
    for event, row in zip(events, timeline.rows, strict=True):
        begins_graph |= event.step_id != step_id
        step_id = event.step_id
        if event.kind == "launch" and not row["in_graph"]:
            event.own_ns, begins_graph = GRAPH_LAUNCH_NS if begins_graph else GRAPH_NODE_NS, False
        elif event.kind in GPU_KINDS:
            usual = (
                _SLACK_IN_GRAPH_NS[case] if events[each].kind in GPU_KINDS else LAUNCH_LAG_NS for each in event.follows
            )
            event.lags_ns = [min(lag, most) for lag, most in zip(event.lags_ns, usual, strict=True)]
        else:
            begins_graph |= event.kind != "host" or event.own_ns > 0


def _stop_waiting(timeline: Timeline, wait: Event) -> None:
    _keep_edges(wait, lambda earlier: timeline.events[earlier].kind not in GPU_KINDS)
    wait.own_ns = 0


def is_upload(row: Row) -> bool:
    """Say whether an event is a copy from pageable memory to the GPU, or the call of one, or the wait for one."""
    return bool(row["pageable"] and row["transfer"] == "host_to_device")


def remove_synchronisations(timeline: Timeline, case: Case) -> None:
    """Let the host run on where it waited for the GPU. A copy from pageable memory still blocks it."""
    for event, row in zip(timeline.events, timeline.rows, strict=True):
        if event.kind == "wait" and not is_upload(row):
            _stop_waiting(timeline, event)


def pinned(bytes_per_s: tuple[float, float, float]) -> Change:
    """Return the change that makes the uploads from pinned memory, at this rate and without blocking."""

    def change(timeline: Timeline, case: Case) -> None:
        follows_upload = False
        for event, row in zip(timeline.events, timeline.rows, strict=True):
            if event.kind == "transfer" and is_upload(row):
                event.own_ns = min(event.own_ns, 1e9 * row["bytes"] / bytes_per_s[case])
                event.lags_ns = [min(lag, LAUNCH_LAG_NS) for lag in event.lags_ns]
            elif event.kind == "wait" and (is_upload(row) or follows_upload):  # PyTorch synchronises after the copy
                _stop_waiting(timeline, event)
            if event.kind in GPU_KINDS:
                follows_upload = is_upload(row)

    return change


def scale_kernels(
    timeline: Timeline, factor_of: Callable[[Row], float], floor_ns: float = 0, is_same_work: bool = False
) -> None:
    """Make each kernel faster by its factor, all but `floor_ns` of it.

    A kernel that does the same work in less time draws more power. One that does less work draws the same.
    """
    for position, (event, row) in enumerate(zip(timeline.events, timeline.rows, strict=True)):
        if event.kind == "kernel" and event.own_ns > floor_ns and (factor := factor_of(row)) != 1:
            event.own_ns = floor_ns + (event.own_ns - floor_ns) / factor
            if is_same_work:
                timeline.same_work.add(position)


def faster_kernels(is_chosen: Callable[[Row], bool], factor: float) -> Change:
    """Return the change that makes some kernels faster."""
    return lambda timeline, case: scale_kernels(timeline, lambda row: factor if is_chosen(row) else 1)


def drop_kernel(timeline: Timeline, position: int, with_dispatch: bool = True) -> None:
    """Take a kernel out of the step with its launch, and perhaps with the framework's work before that."""
    kernel = timeline.events[position]
    kernel.own_ns, kernel.lags_ns = 0, [0] * len(kernel.lags_ns)
    if not timeline.rows[position]["in_graph"]:
        launch = timeline.events[kernel.follows[0]]
        launch.own_ns = 0
        before = timeline.events[launch.follows[0]] if launch.follows else launch
        if with_dispatch and before.kind == "host" and before.own_ns < DISPATCH_NS[Case.WORST]:
            before.own_ns = 0


def scale_dispatch(timeline: Timeline, factor: float) -> None:
    """Multiply the time that the host takes to dispatch and launch operators."""
    for event in timeline.events:
        if event.kind == "launch" or (event.kind == "host" and event.own_ns < DISPATCH_NS[Case.LIKELY]):
            event.own_ns *= factor


def feed_faster(timeline: Timeline, waits: list[Event], factor: float) -> None:
    """Make a loader deliver its batches faster, from the start of the events on."""
    origin_ns = timeline.events[0].start_ns
    for wait in waits:
        wait.not_before_ns = origin_ns + ((wait.not_before_ns or origin_ns) - origin_ns) / factor


def faster_host(phase_ids: Collection[int], factor: float) -> Change:
    """Return the change that makes the host's work in some phases faster, and a loader that it waits for there."""

    def change(timeline: Timeline, case: Case) -> None:
        inside = [event for event in timeline.events if event.phase_id in phase_ids]
        for event in inside:
            event.own_ns /= factor if event.kind == "host" else 1
        feed_faster(timeline, [event for event in inside if event.kind == "loader"], factor)

    return change
