"""Adds up the host's time in the steps that count, by place, and finds how much of it left the GPU idle."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from kpipe.analysis.attribution.joining import SLOWED
from kpipe.analysis.host import driving, slices
from kpipe.analysis.host.slices import Slices
from kpipe.analysis.host.track import Place, Track
from kpipe.analysis.merge.placement import PLACEMENTS
from kpipe.analysis.merge.processes import PROCESSES, RunProcess
from kpipe.analysis.simulation.plain_step import SIMULATED_STEPS
from kpipe.core.arrays import EARLIEST_NS, NONE, Array
from kpipe.engine.context import Context
from kpipe.engine.declarations import Table, node
from kpipe.facts.model import Facts
from kpipe.facts.schema import Cause, Mark

_MOST_TAKEN_OUT = 0.8  # of a place's time


@dataclass
class HostTime:
    """A row of the public table `host_time`."""

    rank: int | None
    class_id: int | None
    step_ns: float
    exposed_ns: float | None
    is_worker: bool
    tid: int | None
    operator: str | None
    function: str | None
    location: str | None
    model_location: str | None
    callers: str | None
    cause: str | None
    method: str | None


@dataclass
class GapPlace:
    """An activity, and the place at which the host spent most of the gap before it."""

    activity_id: int
    place: int


@dataclass
class SampleFigures:
    """What the samples of one process say besides."""

    rank: int | None
    workers: int | None
    worker_cpu_share: float | None
    cores: float | None
    idle_cores: float | None


HOST_TIME, GAP_PLACES = Table("_host_time", HostTime), Table("_gap_places", GapPlace)
SAMPLE_FIGURES = Table("_sample_figures", SampleFigures)
_TABLES = "_steps", "_marks", "_activities", "_every_event"
_GAPS = "SELECT activity_id, start_ns - gap_ns, start_ns FROM _every_event WHERE gap_ns > 0 AND {} ORDER BY start_ns"
# On the host, a step lasts from the last call of the step before to its own last call. The first has none before it.
# Where the hook was at work in between, the step begins when that has ended.
_WINDOWS = """
SELECT greatest(coalesce(previous_ns, least(start_ns, first_call_ns)), resumed_ns), last_call_ns, class_id,
    kind = 'steady', gpu
FROM (
    SELECT *, lag(last_call_ns) OVER (ORDER BY step_id) AS previous_ns,
        (SELECT max(s.end_ns) FROM _slowed_stretches s WHERE s.process = {0} AND s.end_ns < last_call_ns) AS resumed_ns
    FROM _steps WHERE process = {0} AND gpu = (SELECT min(gpu) FROM _steps WHERE process = {0})
) WHERE class_id IS NOT NULL QUALIFY previous_ns IS NOT NULL OR count(*) OVER (PARTITION BY class_id) = 1 ORDER BY 1
"""


@dataclass
class _Windows:
    """The steps that count, as stretches of the host's time."""

    start_ns: Array
    end_ns: Array
    class_id: Array
    is_main: Array

    @classmethod
    def between(cls, edges_ns: Array) -> "_Windows":
        return cls(edges_ns[:-1], edges_ns[1:], np.full(len(edges_ns[1:]), NONE), np.ones(len(edges_ns[1:]), bool))

    def within(self, first_ns: int, last_ns: int) -> "_Windows":
        kept = (self.start_ns >= first_ns) & (self.end_ns <= last_ns)
        kept |= not kept.any() and (self.start_ns < last_ns) & (self.end_ns > first_ns)
        return _Windows(*(each[kept] for each in vars(self).values()))

    def by_class(self) -> Iterator[tuple[int | None, Array, Array]]:
        for class_id in np.unique(self.class_id).tolist() if self.is_main.any() else ():
            own = self.class_id == class_id
            yield None if class_id == NONE else class_id, self.start_ns[own], self.end_ns[own]


def _time_before(times_ns: Array, start_ns: Array, end_ns: Array) -> Array:
    """Return how much of some stretches, which are in order and apart, lies before each of the times."""
    elapsed = np.repeat(np.append(0, np.cumsum(end_ns - start_ns)), 2)[1:-1]
    return np.interp(times_ns, np.column_stack([start_ns, end_ns]).ravel(), elapsed) if len(elapsed) else 0 * times_ns


def _marked_steps(context: Context, log: Facts) -> Array:
    """Return the edges of the steps that the hook saw after it had recorded the names, on the log's own clock."""
    edges = slices.marks(context, log, Mark.STEP)
    return np.asarray(edges[edges > slices.marks(context, log, Mark.RESUMED).max(initial=EARLIEST_NS)])


def _other_threads(rank: int | None, own: Slices, windows: _Windows, driving_tids: set[int | None]) -> list[HostTime]:
    """Threads beside the one that drives the GPU count only while they work, and so do a loader's workers."""
    rows = []
    for tid in {place.tid for place in own.places} - driving_tids:
        chosen = own.of_threads(tid)
        covered = windows.within(own.start_ns.min(), chosen.end_ns.max()) if tid is None else windows
        for class_id, *stretches in covered.by_class():
            inside_ns = _time_before(chosen.end_ns, *stretches) - _time_before(chosen.start_ns, *stretches)
            totals = np.bincount(chosen.index, inside_ns, len(own.places)) / covered.is_main.sum()
            for place, ns in zip(own.places, totals.tolist(), strict=True):
                if ns and place.cause != Cause.WAITING and (place.operator or place.function or place.cause):
                    rows.append(HostTime(rank, class_id, ns, None, tid is None, *place))
    return rows


def _driving_thread(
    rank: int | None, track: Track, windows: _Windows, idle: tuple[Array, Array] | None, launches: tuple[Array, float]
) -> list[HostTime]:
    """`launches` has the times of the calls, and what tracing adds to each. That moves to a row of its own."""
    rows, steps, count = [], windows.is_main.sum(), len(track.places)
    for class_id, *stretches in windows.by_class():
        _, start_ns, end_ns, index = track.pieces(*stretches)
        start_ns, end_ns, index = (each[index != NONE] for each in (start_ns, end_ns, index))
        own_ns = np.bincount(index, end_ns - start_ns, count) / steps
        idle_ns = _time_before(end_ns, *idle) - _time_before(start_ns, *idle) if idle else np.zeros(len(index))
        exposed_ns = np.bincount(index, idle_ns, count) / steps
        calls = np.bincount(index, np.searchsorted(launches[0], end_ns) - np.searchsorted(launches[0], start_ns), count)
        tracing_share = np.minimum(_MOST_TAKEN_OUT, calls * launches[1] / steps / own_ns.clip(min=1))
        times = np.column_stack([own_ns, exposed_ns])
        profiler = Place(track.places[0].tid, cause=Cause.PROFILER, method=track.places[0].method)
        left = [*(times * (1 - tracing_share[:, None])).tolist(), (tracing_share @ times).tolist()]
        for place, (ns, exposed) in zip([*track.places, profiler], left, strict=True):
            if ns:
                rows.append(HostTime(rank, class_id, ns, exposed if idle else None, False, *place))
    return rows


def _tracing_per_launch_ns(context: Context, process: int, windows: _Windows, calls_ns: Array) -> float:
    """Return what tracing adds to the host's time for each launch.

    The simulation estimates that. Where the step was also measured with no profiler, the estimate is corrected by what
    the simulation missed of the difference between the traced step and the measured one.
    """
    step = next((each for each in context.read(SIMULATED_STEPS) if each.process == process and each.is_main), None)
    if step is None:
        return 0
    calls = (np.searchsorted(calls_ns, windows.end_ns) - np.searchsorted(calls_ns, windows.start_ns))[windows.is_main]
    if step.measured_ns is None or not calls.any():
        return step.tracing_per_launch_ns
    missed_ns = (step.step_ns - step.measured_ns) - (step.with_tracing_ns - step.simulated_ns)
    return max(0, step.tracing_per_launch_ns + missed_ns / float(calls.mean()))


def _of_process(context: Context, process: RunProcess, track: Track) -> list[HostTime]:
    *columns, gpu = context.arrays(_WINDOWS.format(process.process))
    windows = _Windows(*columns) if len(gpu) else _Windows.between(track.edges[[1, -1]])
    windows = windows.within(track.edges[1], track.edges[-1])
    lead = gpu[0] if len(gpu) else f"(SELECT min(gpu) FROM _activities WHERE process = {process.process})"
    _, gap_start_ns, gap_end_ns = context.arrays(_GAPS.format(f"gpu = {lead}"))
    idle = gap_start_ns, gap_end_ns
    (calls_ns,) = context.arrays(
        f"SELECT DISTINCT call_ns FROM _activities WHERE process = {process.process} AND call_ns IS NOT NULL ORDER BY 1"
    )
    tracing_ns = _tracing_per_launch_ns(context, process.process, windows, calls_ns)
    rows = _driving_thread(process.rank, track, windows, idle, (calls_ns, tracing_ns))
    if own := slices.of_process(context, process):
        rows += _other_threads(process.rank, own, windows, {place.tid for place in track.places} - {None})
    return rows


def _without_gpu(context: Context, log: Facts) -> list[HostTime]:
    own, (process,) = slices.sampled(context, log, None), log.processes
    track, rank = own.of_threads(process.pid).track(), process.rank or 0
    if len(track.edges) < 2:
        return []
    windows = _Windows.between(_marked_steps(context, log)).within(track.edges[1], track.edges[-1])
    rows = _driving_thread(rank, track, windows, None, (np.empty(0, np.int64), 0))
    return rows + _other_threads(rank, own, windows, {process.pid})


def _gap_places(context: Context, process: int, track: Track) -> pa.Table:
    ids, start_ns, end_ns = context.arrays(_GAPS.format(f"process = {process}"))
    gap, index, _ = track.totals(start_ns, end_ns)
    longest = (np.diff(gap, prepend=NONE) != 0) & (index != NONE)
    return pa.table({"activity_id": ids[gap[longest]], "place": index[longest]})


def _figures(rank: int | None, log: Facts) -> SampleFigures:
    known = log.operator_pass or {}
    workers = int(known["workers"]) if "workers" in known else None
    return SampleFigures(rank, workers, known.get("worker_cpu_share"), known.get("cores"), known.get("idle_cores"))


@node(
    "the host's time",
    reads=[*driving.READS, *_TABLES, PROCESSES, PLACEMENTS, SIMULATED_STEPS, SLOWED],
    makes=[HOST_TIME, GAP_PLACES, SAMPLE_FIGURES],
    in_parts=True,
)
def account_for_host(context: Context) -> None:
    """Go through the processes. A run with no work on a GPU has only the samples and the hook's marks."""
    rows, gaps, figures = [], [], []
    for number in sorted({row.process for row in context.read(driving.PLACES)}):
        process, track = context.read(PROCESSES)[number], driving.read(context, number)
        assert track
        rows += _of_process(context, process, track)
        gaps.append(_gap_places(context, number, track))
        if log := slices.log_of(context, process):
            figures.append(_figures(process.rank, log))
    for log in () if any(facts.count("activities") for facts in context.inputs) else slices.sample_logs(context):
        rows += _without_gpu(context, log)
        figures.append(_figures(log.processes[0].rank or 0, log))
    context.write(HOST_TIME, rows)
    context.write_arrow(GAP_PLACES, gaps)
    context.write(SAMPLE_FIGURES, figures)
