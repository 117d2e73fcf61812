"""Picks the few successive steps of each class that are simulated, and reads what happened in them."""

from bisect import insort
from dataclasses import dataclass, field
from itertools import groupby

import numpy as np

from kpipe.analysis.steps.detection import CLASSES, STEPS
from kpipe.analysis.timeline.collectives import COLLECTIVE_LAUNCHES
from kpipe.core.arrays import NONE, Array, groups
from kpipe.engine.context import Context
from kpipe.engine.declarations import Resource, Table

_FEWEST_STEPS = 3
# The most steps and the most activities, for steps that take about the same time and for steps that do not.
_MOST_IF_EVEN, _MOST_IF_UNEVEN = (9, 2500), (33, 12_000)
_UNEVEN = 0.1  # standard deviation over mean
LARGEST_STEP = 100_000  # activities. A larger step is not simulated
_STEPS_SEARCHED = 2000
_WORTH_SIMULATING, _MOST_CLASSES = 0.005, 6  # a share of the time of all classes, and a number of them


@dataclass
class Activity:
    """A kernel, a transfer or a graph, with its call."""

    activity_id: int
    step_id: int
    kind: str
    stream: int | None
    start_ns: int
    end_ns: int
    tid: int
    call_ns: int
    call_end_ns: int
    correlation_id: int | None
    in_graph: bool
    may_block: bool  # whether it is a copy for which its call may wait
    is_upload: bool
    phase_id: int | None
    has_peers: bool  # whether it is a collective that other ranks were seen to join
    peer_wait_ns: int  # the part of such a one in which it waited for them


@dataclass
class Synchronisation:
    """A call that makes the host or a stream wait."""

    kind: str
    tid: int
    start_ns: int
    end_ns: int
    waiting_stream: int | None
    awaited_stream: int | None
    record_correlation_id: int | None


@dataclass
class SampledSteps:
    """The successive steps that stand for one class."""

    class_id: int
    is_main: bool
    first_step_id: int
    last_step_id: int
    process: int
    gpu: int
    first_call_ns: int
    last_call_ns: int
    step_ns: float


@dataclass
class Sample:
    """What happened in those steps, in the order of the calls."""

    steps: SampledSteps
    activities: list[Activity] = field(default_factory=list)
    synchronisations: list[Synchronisation] = field(default_factory=list)


SAMPLES = Table("_samples", SampledSteps)
SAMPLED_EVENTS = "_sampled_events"  # the rows of _every_event in those steps
READS: list[Resource] = [STEPS, CLASSES, COLLECTIVE_LAUNCHES, "_every_event", "_synchronisations", "_waits"]
READS += ["_api_calls"]

_IN_SAMPLES = """
FROM _every_event WHERE step_id IN (SELECT unnest(range(first_step_id, last_step_id + 1)) FROM _samples)
"""
_ACTIVITIES = """
WITH sampled AS (SELECT class_id, unnest(range(first_step_id, last_step_id + 1)) AS step_id FROM _samples)
SELECT class_id, activity_id, step_id, kind, stream, start_ns, end_ns, tid, call_ns, call_end_ns, correlation_id,
    in_graph IS TRUE OR kind = 'graph',
    coalesce(pageable AND (transfer <> 'host_to_device' OR bytes > 65536), false)
        OR (process, call_ns) IN (SELECT (process, start_ns) FROM _waits),
    transfer IS NOT DISTINCT FROM 'host_to_device', phase_id, collective_id IS NOT NULL, coalesce(wait_ns, 0)
FROM _sampled_events JOIN sampled USING (step_id) LEFT JOIN _collective_launches USING (activity_id)
WHERE call_end_ns IS NOT NULL
ORDER BY call_ns, correlation_id, start_ns, activity_id
"""
# The facts of an early release know only that a call blocked its thread.
_SYNCHRONISATIONS = """
WITH known AS (
    FROM _synchronisations UNION ALL BY NAME
    SELECT 'unknown' AS kind, * FROM _waits WHERE input NOT IN (SELECT input FROM _synchronisations)
)
SELECT class_id, kind, tid, start_ns, end_ns, waiting_stream, awaited_stream, record_correlation_id
FROM known JOIN _samples USING (process) WHERE start_ns BETWEEN first_call_ns AND last_call_ns ORDER BY start_ns
"""
# CUDA's guide lets these calls wait as well, and a thread may poll. Only the times can show whether they did wait.
_MAY_WAIT = (
    "Malloc(Host|Pitch|Managed|Array|3D)?$|MemAlloc(Host|Pitch|Managed)?(_v2)?$|HostAlloc|HostRegister|Load|Config$"
)
_FEWEST_POLLS = 10
_IMPLICIT_WAITS = f"""
WITH calls AS (
    SELECT class_id, tid, name, start_ns, end_ns, regexp_matches(name, '(Event|Stream)Query') AS polls,
        count(*) FILTER (NOT polls) OVER (PARTITION BY class_id, tid ORDER BY start_ns) AS stretch
    FROM _api_calls JOIN _samples USING (process)
    WHERE start_ns BETWEEN first_call_ns AND last_call_ns AND start_ns BETWEEN $first AND $last
)
SELECT class_id, 'implicit', tid, min(start_ns), max(end_ns), NULL, NULL, NULL FROM calls
WHERE polls OR regexp_matches(name, '{_MAY_WAIT}') GROUP BY class_id, tid, stretch, polls
HAVING (NOT polls OR count(*) >= {_FEWEST_POLLS}) AND max(end_ns) - min(start_ns) > 50000
"""


def _has_waited(call: Synchronisation, activities: list[Activity]) -> bool:
    """Say whether all that was queued before a call ended during it, and in its second half."""
    drained_ns = max((each.end_ns for each in activities if each.call_ns < call.start_ns), default=0)
    return (call.start_ns + call.end_ns) / 2 < drained_ns <= call.end_ns


def _representative(step_id: Array, duration_ns: Array, activities: float) -> slice:
    """Return the run of successive steps whose mean, the first step aside, is nearest to that of all."""
    most_steps, most_activities = _MOST_IF_UNEVEN if duration_ns.std() > _UNEVEN * duration_ns.mean() else _MOST_IF_EVEN
    longest = int(np.clip(most_activities // activities, _FEWEST_STEPS, most_steps))
    ids, elapsed = step_id[:_STEPS_SEARCHED], np.cumsum(duration_ns[:_STEPS_SEARCHED])
    nearest = int(np.abs(duration_ns - duration_ns.mean()).argmin())
    best, best_error = slice(nearest, nearest + 1), np.inf
    for timed in range(min(longest, len(ids)) - 1, 0, -1):
        error = np.abs((elapsed[timed:] - elapsed[:-timed]) / timed - duration_ns.mean())
        error[ids[timed:] - ids[:-timed] != timed] = np.inf
        if error.min() < best_error:
            best, best_error = slice(int(error.argmin()), int(error.argmin()) + timed + 1), error.min()
        if timed <= longest // 2 + 1 and best_error < np.inf:
            break
    return best


def read(context: Context) -> list[Sample]:
    """Return a sample for each class that takes some time, and whose calls are in the trace."""
    class_id, first_call, last_call, duration, activities = context.arrays(
        f"SELECT coalesce(class_id, {NONE}), first_call_ns, last_call_ns, end_ns - start_ns, activities"
        " FROM _steps ORDER BY step_id"
    )
    chosen, steps_of = [], groups(class_id)
    for _, group in groupby(context.read(CLASSES), lambda each: (each.process, each.gpu)):
        classes = list(group)
        times_ns = {each.class_id: duration[steps_of[each.class_id]].sum() for each in classes}
        earliest = min(steps_of[each.class_id][0] for each in classes)
        for each in sorted(classes, key=lambda each: (not each.is_main, -times_ns[each.class_id]))[:_MOST_CLASSES]:
            own = steps_of[each.class_id]
            matters = each.is_main or times_ns[each.class_id] >= _WORTH_SIMULATING * sum(times_ns.values())
            if matters and (size := activities[own].mean()) <= LARGEST_STEP:
                first, last = own[_representative(own, duration[own], size)][[0, -1]]
                if first == last > earliest and activities[first - 1] <= LARGEST_STEP:
                    first -= 1  # a step of another class fills the queues
                found = first, last, each.process, each.gpu, first_call[first], last_call[last], duration[own].mean()
                chosen.append(SampledSteps(each.class_id, each.is_main, *found))
    context.write(SAMPLES, chosen)
    context.create_table(SAMPLED_EVENTS, _IN_SAMPLES)

    samples = {steps.class_id: Sample(steps) for steps in chosen}
    for key, *fields in context.tuples(_ACTIVITIES):
        samples[key].activities.append(Activity(*fields))
    for key, *fields in context.tuples(_SYNCHRONISATIONS):
        samples[key].synchronisations.append(Synchronisation(*fields))
    if chosen:
        bounds = {
            "first": min(each.first_call_ns for each in chosen),
            "last": max(each.last_call_ns for each in chosen),
        }
        for key, *fields in context.connection.execute(
            _IMPLICIT_WAITS, {k: int(ns) for k, ns in bounds.items()}
        ).fetchall():
            if _has_waited(call := Synchronisation(*fields), samples[key].activities):
                insort(samples[key].synchronisations, call, key=lambda each: each.start_ns)
    return [sample for sample in samples.values() if sample.activities]
