"""Joins an nsys trace with a trace that PyTorch's profiler made of the host alone, in the same run.

A launch gets the site that its thread was in at the time of its call. The kernels of a CUDA graph get that of the time
when the graph was captured.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from kpipe.analysis.merge import lenders
from kpipe.analysis.merge.processes import PROCESSES, RunProcess
from kpipe.analysis.merge.stored_facts import relation
from kpipe.core.arrays import LATEST_NS, NONE, Array, groups
from kpipe.engine.context import Context
from kpipe.engine.declarations import Table, node
from kpipe.facts.model import Facts
from kpipe.facts.schema import SITE_COLUMNS, Mark

# The two profilers' clocks differ by this much at first, and drift apart by at most what NTP may correct.
_FIRST_DOUBT_NS, _LATER_DOUBT_NS, _MOST_DRIFT = 2_000_000, 50_000, 5e-4
_OFFSET_STEP_NS = 1000
_CALLS_OF_ONE_OFFSET, _CALLS_TRIED = 256, 64
_MOSTLY = 0.5


@dataclass
class Stretch:
    """A time during which something held for one process, on the run's clock."""

    process: int
    start_ns: int
    end_ns: int


@dataclass
class Joined:
    """An activity or a synchronisation, and the row of `host_sites` in which it was asked for."""

    process: int
    correlation_id: int
    start_ns: int
    companion: int
    position: int


NAMED = Table("_named_stretches", Stretch)  # modules and lines were being recorded
SLOWED = Table("_slowed_stretches", Stretch)  # that, or other work of the hook's, slowed the host
_JOINED = Table("_joined", Joined)
OWN_SITES = "_own_sites"  # as the fact table `sites`, with those that the join has found

_ASKERS = """
SELECT * FROM (
    SELECT correlation_id, start_ns, if(in_graph, capture_tid, tid) AS tid,
        if(in_graph, capture_ns, (call_ns + call_end_ns) // 2) AS time_ns
    FROM _activities WHERE process = {process}
    UNION ALL
    SELECT correlation_id, start_ns, tid, (start_ns + end_ns) // 2 FROM _synchronisations WHERE process = {process}
) WHERE time_ns BETWEEN {first_ns} AND {last_ns} AND correlation_id IS NOT NULL AND tid IS NOT NULL
"""
_CALLS = """
SELECT tid, start_ns, end_ns FROM _api_calls
WHERE process = {process} AND start_ns BETWEEN {first_ns} AND {last_ns} AND regexp_matches(name, 'Launch|Memcpy|Memset')
ORDER BY start_ns
"""


class _Timeline:
    """The moments at which a companion's threads entered or left any operator, module or line, on its own clock."""

    def __init__(self, context: Context, facts: Facts, pid: int | None) -> None:
        process = next(index for index, each in enumerate(facts.processes) if each.pid == pid)
        position, tid, time_ns = context.arrays(
            f"SELECT position, tid, start_ns FROM {relation(facts, 'host_sites')} WHERE process = {process} ORDER BY 3"
        )
        self._threads = {key: (time_ns[own], np.append(position[own], NONE)) for key, own in groups(tid).items()}
        self.first_ns, self.last_ns = (int(time_ns[0]), int(time_ns[-1])) if len(time_ns) else (0, 0)

    def rows_at(self, tid: Array, time_ns: Array) -> Array:
        """Return the position of the row that holds on each thread at its time, or at each of its times."""
        rows = np.full(time_ns.shape, NONE)
        for key, asked in groups(tid).items():
            if key in self._threads:
                edges, positions = self._threads[key]
                rows[asked] = positions[np.searchsorted(edges, time_ns[asked], side="right") - 1]
        return rows

    def fitting(self, tid: Array, start_ns: Array, end_ns: Array, offsets_ns: Array) -> Array:
        """Return for each offset the share of these calls during which their thread stays at one site."""
        at_start, at_end = (self.rows_at(tid, times[:, None] - offsets_ns) for times in (start_ns, end_ns))
        return np.asarray((at_start == at_end).mean(axis=0))


def _offsets(timeline: _Timeline, calls: list[Array], offset_ns: int) -> Iterator[tuple[int, int, float]]:
    """Yield times of the run, with how far its clock is ahead of the companion's from then on, and how well that fits.

    No operator can begin or end while its thread is inside a call of CUDA. So the right offset is one at which none
    does, and the nearest of those is taken.
    """
    previous_ns = None
    for first in range(0, len(calls[0]), _CALLS_OF_ONE_OFFSET):
        tid, start_ns, end_ns = (each[first : first + _CALLS_OF_ONE_OFFSET] for each in calls)
        tried = slice(None, None, max(1, len(tid) // _CALLS_TRIED))
        sample = tid[tried], start_ns[tried], end_ns[tried]
        (fit,) = timeline.fitting(*sample, np.array([offset_ns]))
        if fit < 1:
            doubt_ns = (
                _FIRST_DOUBT_NS if previous_ns is None else _LATER_DOUBT_NS + _MOST_DRIFT * (end_ns[-1] - previous_ns)
            )
            shifts = np.arange(-int(doubt_ns), doubt_ns, _OFFSET_STEP_NS, dtype=np.int64)
            candidates = offset_ns + shifts[np.argsort(np.abs(shifts), kind="stable")]
            fits = timeline.fitting(*sample, candidates)
            offset_ns, fit = int(candidates[fits.argmax()]), fits.max()
        previous_ns = start_ns[0]
        yield int(start_ns[0]), offset_ns, fit


def _marked(context: Context, process: int, mark: Mark) -> Array:
    query = f"SELECT time_ns FROM _marks WHERE process = {process} AND key = '{mark}' ORDER BY 1"
    return context.arrays(query)[0]


def _first_offset(context: Context, process: RunProcess, facts: Facts, epoch_ns: int) -> int:
    """Place a companion by the mark that both traces have, or else by the wall clock, which drifts."""
    by_wall_clock = (facts.epoch_ns or 0) - epoch_ns + process.recorded_from_ns
    own = context.value(f"SELECT min(time_ns) FROM {relation(facts, 'marks')} WHERE key = '{Mark.NAMED}'")
    theirs = _marked(context, process.process, Mark.NAMED)
    if own is None or not len(theirs):
        return by_wall_clock
    return int(min(theirs - own, key=lambda offset_ns: abs(offset_ns - by_wall_clock)))


def _join(context: Context, process: RunProcess, facts: Facts, epoch_ns: int) -> tuple[Stretch, list[Array]] | None:
    """Return the stretch that a companion covers, and the correlation id, start and row of all that was asked in it."""
    timeline, offset_ns = _Timeline(context, facts, process.pid), _first_offset(context, process, facts, epoch_ns)
    bounds = {
        "process": process.process,
        "first_ns": timeline.first_ns + offset_ns,
        "last_ns": timeline.last_ns + offset_ns,
    }
    found = list(_offsets(timeline, context.arrays(_CALLS.format(**bounds)), offset_ns))
    since_ns, offsets_ns, fits = map(np.array, zip(*found or [(0, offset_ns, 1)], strict=True))
    if fits.mean() < _MOSTLY:
        return None
    stretch = Stretch(process.process, timeline.first_ns + int(offsets_ns[0]), timeline.last_ns + int(offsets_ns[-1]))
    bounds |= {"first_ns": stretch.start_ns, "last_ns": stretch.end_ns}
    correlation_id, start_ns, tid, time_ns = context.arrays(_ASKERS.format(**bounds))
    offset_of = offsets_ns[(np.searchsorted(since_ns, time_ns, side="right") - 1).clip(0)]
    position = timeline.rows_at(tid, time_ns - offset_of)
    return stretch, [each[position != NONE] for each in (correlation_id, start_ns, position)]


def _between(process: int, starts: Array, ends: Array) -> list[Stretch]:
    """Return the stretch from each start to the next end, or to the end of time."""
    following = np.append(ends, LATEST_NS)[np.searchsorted(ends, starts)]
    return [Stretch(process, start, end) for start, end in zip(starts.tolist(), following.tolist(), strict=True)]


def _slowed(context: Context, process: int, named: list[Stretch]) -> list[Stretch]:
    """Take the hook's marks. Without those, the saving of a trace is taken to last until the next launch."""
    if len(starts := _marked(context, process, Mark.SLOWED)):
        return _between(process, starts, _marked(context, process, Mark.RESUMED))
    next_call = f"SELECT min(call_ns) FROM _activities WHERE process = {process} AND call_ns > "
    return [
        Stretch(process, each.start_ns, context.value(f"{next_call}{each.end_ns}") or each.end_ns) for each in named
    ]


def _named_in_own_trace(context: Context, process: int) -> list[Stretch]:
    """Return the stretches in a trace that PyTorch made of host and GPU. One that was given up has no end."""
    starts = _marked(context, process, Mark.NAMED)
    stretches = _between(process, starts, _marked(context, process, Mark.UNNAMED))
    return list({each.end_ns: each for each in stretches if each.end_ns != LATEST_NS}.values())


def _sites_query(companions: list[Facts]) -> str:
    """A foreach operator's shapes are a guess, which holds only if its kernels have as many blocks as that implies."""
    columns = ", ".join(column for column in SITE_COLUMNS if column != "arguments")
    selects = [f"SELECT process, correlation_id, start_ns, operator_call, arguments, {columns} FROM _sites"]
    selects += [
        f"""
        SELECT j.process, j.correlation_id, j.start_ns, (hash({number}, operator_call, call) >> 1)::BIGINT,
            if(blocks <> sum(grid_x) OVER (PARTITION BY operator_call, call), NULL, arguments), {columns}
        FROM (FROM _joined WHERE companion = {number}) j JOIN {relation(facts, "host_sites")} USING (position)
            LEFT JOIN (
                SELECT process, correlation_id, start_ns, grid_x, if(in_graph, call_ns, 0) AS call FROM _activities
            ) a ON (a.process, a.correlation_id, a.start_ns) = (j.process, j.correlation_id, j.start_ns)
        WHERE coalesce(operator, modules, location, model_location) IS NOT NULL
        """
        for number, facts in enumerate(companions)
    ]
    return " UNION ALL ".join(selects)


@node(
    "joining PyTorch's operators",
    reads=["_activities", "_api_calls", "_synchronisations", "_sites", "_marks", PROCESSES],
    makes=[NAMED, SLOWED, _JOINED, OWN_SITES],
    in_parts=True,
)
def join_operators(context: Context) -> None:
    """Find the sites that the run's own recordings give, and the stretches in which they were recorded."""
    companions = lenders.companions(context.inputs)
    named, slowed, joined = [], [], [np.empty((5, 0), np.int64)]
    for (number,) in context.tuples("SELECT DISTINCT process FROM _activities ORDER BY 1"):
        process = context.read(PROCESSES)[number]
        own = _named_in_own_trace(context, number) if process.is_frameworks else []
        for companion, facts in enumerate(companions):
            if process.epoch_ns and lenders.is_of_process(facts, process.pid, process.host):
                if found := _join(context, process, facts, process.epoch_ns):
                    stretch, (correlation_id, start_ns, position) = found
                    own.append(stretch)
                    joined.append(np.stack(np.broadcast_arrays(number, correlation_id, start_ns, companion, position)))
                else:
                    context.report("operators_not_joined", input=facts.label)
        named += own
        slowed += _slowed(context, number, own)
    context.write(NAMED, named)
    context.write(SLOWED, slowed)
    context.write_arrays(_JOINED, **dict(zip(_JOINED.schema.names, np.concatenate(joined, axis=1), strict=True)))
    if companions:
        context.create_table(OWN_SITES, _sites_query(companions))
    else:
        context.create_view(OWN_SITES, _sites_query([]), may_have_rows=not context.is_empty("_sites"))
