"""Finds where the host is at each moment: the thread that feeds the GPU, or autograd's while that works for it.

Samples of stacks and a PyTorch trace's operators say so directly. With neither, the time before a launch is taken to be
its operator's. That is believed of a long gap only if a recording of that operator shows it taking so long.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from kpipe.analysis.attribution.sites import ACTIVITY_SITES, SITES
from kpipe.analysis.host import slices
from kpipe.analysis.host.track import Place, Track
from kpipe.analysis.merge import lenders
from kpipe.analysis.merge.placement import PLACEMENTS
from kpipe.analysis.merge.processes import PROCESSES, RunProcess
from kpipe.analysis.merge.stored_facts import relation
from kpipe.core.arrays import NONE, factorize
from kpipe.engine.context import Context
from kpipe.engine.declarations import Resource, Table, node
from kpipe.facts.schema import Cause

BY_NEXT_LAUNCH = "next_launch"
_DISPATCH_NS = 1_000_000  # no operator's dispatch takes longer
_SLOWER_THAN_RECORDED = 4
_GIVE_WAY = None, Cause.BACKWARD, Cause.OPTIMIZER  # the causes that say less than a CUDA call does


@dataclass
class PlaceRow:
    """A Place, with its number in a process's track."""

    process: int
    place: int
    tid: int | None
    operator: str | None
    function: str | None
    location: str | None
    model_location: str | None
    callers: str | None
    cause: str | None
    method: str | None


@dataclass
class Edge:
    """A moment from which a process is at a place, or at NONE."""

    process: int
    time_ns: int
    place: int


PLACES, EDGES = Table("_host_places", PlaceRow), Table("_host_edges", Edge)
READS: list[Resource] = [PLACES, EDGES]

_LAUNCHES = f"""
SELECT call_ns, max(call_end_ns), any_value(tid), coalesce(min(site_id), {NONE})
FROM _activities LEFT JOIN {ACTIVITY_SITES} USING (activity_id)
WHERE process = {{}} AND call_end_ns IS NOT NULL AND tid IS NOT NULL GROUP BY call_ns ORDER BY call_ns
"""
_THREADS = """
SELECT process, list(tid ORDER BY launches DESC, tid)
FROM (SELECT process, tid, count(*) AS launches FROM _activities WHERE tid IS NOT NULL GROUP BY ALL) GROUP BY ALL
"""
# A slow launch waits for room in the queue, if its work then stands in that for long.
_NAMED_CALLS = """
SELECT start_ns, end_ns, tid, 0 FROM _waits WHERE process = {0}
UNION ALL
SELECT call_ns, call_end_ns, tid, 0 FROM _activities
WHERE process = {0} AND call_end_ns - call_ns > 2e5 AND start_ns - call_end_ns > 5e5 AND in_graph IS NOT true
UNION ALL
SELECT start_ns, end_ns, tid, 1 + contains(name, 'Load')::INT FROM _api_calls
WHERE process = {0} AND end_ns - start_ns > 2e4 AND regexp_matches(name, 'Malloc|Alloc|Mem(Create|Map|SetAccess)|Load')
"""
_CAUSES_OF_CALLS = Cause.WAITING_FOR_GPU, Cause.ALLOCATING, Cause.COMPILING


def _calls(context: Context, process: RunProcess, threads: list[int]) -> Track:
    query = f"FROM ({_NAMED_CALLS.format(process.process)}) WHERE tid IN {tuple(threads)}"
    start_ns, end_ns, _, kind = context.arrays(query)
    return Track.of(start_ns, end_ns, kind, [Place(cause=cause) for cause in _CAUSES_OF_CALLS])


def _longest_recorded_ns(context: Context) -> dict[str, int]:
    """Return the longest that each operator has kept a thread by itself, in the traces that lend names."""
    lending = [*lenders.other_runs(context.inputs), *lenders.companions(context.inputs)]
    if not lending:
        return {}
    selects = " UNION ALL ".join(f"FROM {relation(facts, 'host_slices')}" for facts in lending)
    return dict(context.tuples(f"SELECT operator, max(end_ns - start_ns) FROM ({selects}) GROUP BY ALL"))


def _by_next_launch(context: Context, process: RunProcess, calls: Track, doubts_long_gaps: bool) -> Track:
    """Return the track that is at each launch's site since the call before."""
    call_ns, end_ns, tid, site_id = context.arrays(_LAUNCHES.format(process.process))
    (site_ids, site), (tids, thread) = factorize(site_id), factorize(tid)
    by_id = {each.site_id: each for each in context.read(SITES)}
    sites = [by_id.get(each) for each in site_ids.tolist()]
    start_ns = np.append(call_ns[:1], end_ns[:-1])
    if doubts_long_gaps:
        waited_until = calls.edges[1:][calls.index[:-1] == 0]
        last_wait = np.append(start_ns[:1], waited_until)[np.searchsorted(waited_until, call_ns, side="right")]
        recorded = _longest_recorded_ns(context)
        longest = [recorded.get(each.operator, 0) if each and each.operator else 0 for each in sites]
        most_ns = np.maximum(_DISPATCH_NS, _SLOWER_THAN_RECORDED * np.array(longest))[site]
        site = np.where(call_ns - np.maximum(start_ns, last_wait) > most_ns, len(sites), site)
        sites.append(None)
    keys, index = factorize(site * len(tids) + thread)
    places = []
    for key in keys.tolist():
        place = Place(int(tids[key % len(tids)]), method=BY_NEXT_LAUNCH)
        if found := sites[key // len(tids)]:
            place = place._replace(
                operator=found.operator, location=found.location, model_location=found.model_location
            )
            place = place._replace(cause=Cause.BACKWARD if found.backward else None)
        places.append(place)
    return Track.of(start_ns, end_ns, index, places)


def _with_operator(sample: Place | None, launch: Place | None) -> Place | None:
    """A sample is in the next launch's operator if it is on that one's line, or waits for its backward pass."""
    if sample and launch and sample.cause == launch.cause == Cause.BACKWARD:
        return sample._replace(operator=launch.operator, tid=launch.tid)
    if sample and launch and sample.cause in _GIVE_WAY and (sample.location or sample.model_location):
        is_same_line = (sample.location, sample.model_location) == (launch.location, launch.model_location)
        return sample._replace(operator=launch.operator) if is_same_line else sample
    return sample


def _with_call(place: Place | None, call: Place | None) -> Place | None:
    """A wait is no part of the next launch's operator. An operator that loads its kernels stays what it is."""
    if not place or not call or place.cause not in _GIVE_WAY:
        return place
    if call.cause == Cause.WAITING_FOR_GPU and place.method == BY_NEXT_LAUNCH:
        return Place(place.tid, cause=call.cause, method=place.method)
    if call.cause == Cause.WAITING_FOR_GPU and place.method == slices.SAMPLED:
        return place._replace(operator=None, cause=call.cause)
    return place._replace(cause=call.cause)


def _taking_turns(main: Place | None, autograd: Place | None) -> Place | None:
    return autograd if autograd and autograd.operator else main


def _track(context: Context, process: RunProcess, by_launches: list[int]) -> Track | None:
    """`by_launches` has the threads that launch work, those with the most first."""
    own = slices.of_process(context, process)
    if not own and not any(site.process == process.process for site in context.read(SITES)):
        return None
    is_sampled = own is not None and own.places[0].method == slices.SAMPLED
    known = {place.tid for place in own.places} if own else set(by_launches)
    backward = {place.tid for place in own.places if place.cause == Cause.BACKWARD} if own and not is_sampled else set()
    candidates = [tid for tid in by_launches if tid in known and tid not in process.autograd_tids]
    main = min(candidates, key=backward.__contains__, default=process.pid or 0)
    helpers = sorted({tid for tid in (*process.autograd_tids, *backward) if tid is not None} - {main})
    calls = _calls(context, process, [main, *helpers])
    if not own:
        return _by_next_launch(context, process, calls, doubts_long_gaps=True).combined(calls, _with_call)
    track = own.of_threads(main).track()
    if is_sampled:
        track = track.combined(_by_next_launch(context, process, calls, doubts_long_gaps=False), _with_operator)
    for tid in () if is_sampled else helpers:
        track = track.combined(own.of_threads(tid).track(), _taking_turns)
    return track.combined(calls, _with_call)


def read(context: Context, process: int) -> Track | None:
    """Return a process's track, if anything is known of its host."""
    places = [Place(*list(vars(row).values())[2:]) for row in context.read(PLACES) if row.process == process]
    query = f"SELECT time_ns, place FROM {EDGES.name} WHERE process = {process} ORDER BY time_ns"
    if not places:
        return None
    edges, index = context.arrays(query)
    return Track(edges, index, places)


@node(
    "following the host",
    reads=["_activities", "_api_calls", "_waits", "_marks", ACTIVITY_SITES, SITES, PROCESSES, PLACEMENTS],
    makes=[PLACES, EDGES],
    in_parts=True,
)
def follow_host(context: Context) -> None:
    """Make the track of each process that launches work."""
    places, edges = [], []
    is_known = context.read(SITES) or any(facts.count("host_slices") for facts in context.inputs)
    for number, by_launches in context.tuples(_THREADS) if is_known else ():
        if (track := _track(context, context.read(PROCESSES)[number], by_launches)) and track.places:
            places += [PlaceRow(number, index, *place) for index, place in enumerate(track.places)]
            edges.append(
                pa.table({"process": np.full(len(track.edges), number), "time_ns": track.edges, "place": track.index})
            )
    context.write(PLACES, places)
    context.write_arrow(EDGES, edges)
