"""The changes that can be made to a step. Each alters the durations of events, or the lags between them."""

from collections.abc import Callable

import numpy as np

from kpipe.analysis.prediction.timeline import STALL_NS, Case, Change, Timeline, Traced
from kpipe.analysis.simulation.events import DROPPED, GRAPH_LAUNCH_NS, GRAPH_NODE_NS, LAUNCH_LAG_NS
from kpipe.core.arrays import NONE, Array

# Up to this long, the host's work between two calls is taken as the framework's dispatch, and beyond it as the user's.
DISPATCH_NS = (150_000, 400_000, STALL_NS)
# From one kernel to the next. Tracing also lengthens a kernel by a fraction of a µs.
_SLACK_IN_GRAPH_NS = (700, 0, -400)


def host_gap_ns(timeline: Timeline) -> Array:
    """Return for each piece of the host's work the length of the gap between two calls that it is in, and else NaN."""
    is_host = timeline.traced.where("kind", "host")
    gap = np.cumsum(~is_host)
    return np.where(is_host, np.bincount(gap, timeline.graph.own_ns * is_host)[gap], np.nan)


def use_graphs(timeline: Timeline, case: Case, events: Array | bool = True) -> None:
    """Launch some events, by default all, as CUDA graphs.

    A graph ends with the step, and where the host waits or does work of its own.
    """
    traced, graph = timeline.traced, timeline.graph
    is_captured = np.broadcast_to(events, len(graph.own_ns))
    graph.own_ns[(host_gap_ns(timeline) < DISPATCH_NS[case]) & is_captured] = 0
    is_launch = traced.where("kind", "launch") & ~traced.where("in_graph", True) & is_captured
    is_gone = traced.where("kind", "host") & (graph.own_ns <= 0)
    ends_graph = ~(is_launch | is_gone | graph.is_on_gpu) | (np.diff(graph.step_id, prepend=NONE) != 0)
    begins_graph = np.diff(np.cumsum(ends_graph)[is_launch], prepend=0) > 0
    graph.own_ns[is_launch] = np.where(begins_graph, GRAPH_LAUNCH_NS, GRAPH_NODE_NS)
    most_ns = np.where(graph.is_on_gpu[graph.earlier], _SLACK_IN_GRAPH_NS[case], LAUNCH_LAG_NS)
    np.minimum(graph.lag_ns, most_ns, out=graph.lag_ns, where=(graph.is_on_gpu & is_captured)[graph.later])


def stop_waiting(timeline: Timeline, events: Array) -> None:
    """Take the waits among some events out."""
    graph, waits = timeline.graph, events & timeline.traced.where("kind", "wait")
    graph.lag_ns[waits[graph.later] & graph.is_on_gpu[graph.earlier]] = DROPPED
    graph.own_ns[waits] = 0


def remove_synchronisations(timeline: Timeline, case: Case) -> None:
    """Let the host run on where it waited for the GPU. A copy from pageable memory still blocks it."""
    stop_waiting(timeline, ~timeline.traced.is_upload)


def pinned(bytes_per_s: tuple[float, float, float]) -> Change:
    """Return the change that makes the uploads from pinned memory, at this rate and without blocking."""

    def change(timeline: Timeline, case: Case) -> None:
        traced, graph = timeline.traced, timeline.graph
        copies = traced.is_upload & graph.is_on_gpu
        np.minimum(graph.own_ns, 1e9 * traced["bytes"] / bytes_per_s[case], out=graph.own_ns, where=copies)
        np.minimum(graph.lag_ns, LAUNCH_LAG_NS, out=graph.lag_ns, where=copies[graph.later])
        last_activity = np.maximum.accumulate(np.arange(len(copies)) * graph.is_on_gpu)
        stop_waiting(timeline, traced.is_upload | copies[last_activity])  # PyTorch synchronises after the copy

    return change


def scale_kernels(
    timeline: Timeline, factor: Array, floor_ns: float = 0, is_same_work: bool = False, bytes_left: float = 0
) -> None:
    """Make each kernel faster by its event's factor, all but `floor_ns` of it.

    It cannot get faster than DRAM allows for the share of its bytes that is left, where those are known.

    A kernel that does the same work in less time draws more power. One that does less work draws the same.
    """
    own_ns = timeline.graph.own_ns
    scaled = timeline.traced.is_kernel & (own_ns > floor_ns) & (factor != 1)
    least_ns = np.minimum(own_ns, bytes_left * timeline.traced["memory_ns"])[scaled]
    own_ns[scaled] = np.maximum(least_ns, floor_ns + (own_ns[scaled] - floor_ns) / factor[scaled])
    timeline.same_work |= scaled & is_same_work


def faster_work(chosen: Callable[[Traced], Array], factor: float) -> Change:
    """Return the change that makes some of the GPU's activities faster."""

    def change(timeline: Timeline, case: Case) -> None:
        timeline.graph.own_ns[chosen(timeline.traced) & timeline.graph.is_on_gpu] /= factor

    return change


def drop_kernels(timeline: Timeline, kernels: Array, with_dispatch: bool = True) -> None:
    """Take kernels out of the step with their launches, and perhaps with the framework's work before those."""
    traced, graph = timeline.traced, timeline.graph
    followed = graph.first_followed()
    launches = followed[kernels & ~traced.where("in_graph", True)]
    graph.own_ns[kernels] = graph.own_ns[launches] = graph.lag_ns[kernels[graph.later]] = 0
    if with_dispatch:
        is_dispatch = traced.where("kind", "host") & (graph.own_ns < DISPATCH_NS[Case.WORST])
        before = followed[launches]
        graph.own_ns[before[(before != NONE) & is_dispatch[before]]] = 0


def scale_dispatch(timeline: Timeline, factor: float) -> None:
    """Multiply the time that the host takes to dispatch and launch operators."""
    traced, own_ns = timeline.traced, timeline.graph.own_ns
    is_dispatch = traced.where("kind", "host") & (own_ns < DISPATCH_NS[Case.LIKELY]) & ~traced.is_stall
    own_ns[is_dispatch | traced.where("kind", "launch")] *= factor


def speed_up_host(timeline: Timeline, events: Array, factor: float) -> None:
    """Make the host's own work among some events faster, and a loader that it waits for in them."""
    traced, graph = timeline.traced, timeline.graph
    graph.own_ns[events & traced.where("kind", "host", "loader")] /= factor
    waits = events & traced.where("kind", "loader")
    graph.not_before_ns[waits] = graph.origin_ns + (graph.not_before_ns[waits] - graph.origin_ns) / factor


def doubt_the_loader(timeline: Timeline) -> None:
    """Take the gaps that were only guessed to be waits for a loader as the host's own work instead."""
    traced, graph = timeline.traced, timeline.graph
    guessed = traced.where("kind", "loader") & traced.where("host_cause", None)
    graph.own_ns[guessed], graph.not_before_ns[guessed] = (
        (traced["end_ns"] - traced["start_ns"])[guessed],
        graph.origin_ns,
    )
