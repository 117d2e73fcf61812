"""Turns sampled steps into the graph of events that is simulated.

The host's calls form a chain, with its own work in the gaps between them. Threads that take turns, as PyTorch's main
and autograd threads do, share that chain. A call's duration is not all work: it can hold a wait for the GPU, for a
copy or for room in the launch queue. Such a wait becomes an edge, so that it shrinks when what it waits for does.
"""

import statistics
from bisect import bisect_right
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from kpipe.analysis.host.driving import BY_NEXT_LAUNCH
from kpipe.analysis.host.track import Place, Track
from kpipe.analysis.merge.processes import RunProcess
from kpipe.analysis.simulation.events import GRAPH_LAUNCH_NS, GRAPH_NODE_NS, Event
from kpipe.analysis.simulation.gpu_edges import Streams
from kpipe.analysis.simulation.sample import Activity, Sample, Synchronisation
from kpipe.core.arrays import NONE
from kpipe.facts.schema import Cause

# Tracing adds to each launch a time that goes with the host's speed, and the traced calls show that speed.
# docs/validation.md has the measurements.
_TRACING_OVER_CALL, _TRACING_LIMITS_NS = 1.25, (5000, 14_000)
_LEAST_PLAIN_SHARE = 0.2  # of a call, or of the work before it
_QUEUE_LAUNCHES = 1024
_FAR_BEHIND_NS = 500_000  # a slow launch call was waiting for the queue, if its work then stood in it this long
_SLOW_CALL = 3  # times the median
_SIDE_THREAD_SHARE = 0.05  # of the calls
_LOADER_WAIT_NS, _CALLS_TO_UPLOAD = 2_000_000, 3
_WORTH_DIVIDING_NS, _MOST_PLACES = 1_000_000, 8  # of a gap
_HIDDEN_WAIT_SHARE = 0.3  # of a step


@dataclass
class HostPhases:
    """From each of the times on, the host is in the phase with the same index."""

    times_ns: list[int]
    phase_ids: list[int | None]


def _is_throttled(sample: Sample, calls: Sequence[list[Activity]]) -> bool:
    """Say whether the host keeps a fixed distance ahead of the GPU, by waits that are no CUDA calls. JAX's does."""
    leads = [call[0].start_ns - call[0].call_end_ns for call in calls]
    host_ns = calls[-1][0].call_ns - calls[0][0].call_ns
    in_calls_ns = sum(call[0].call_end_ns - call[0].call_ns for call in calls)
    in_calls_ns += sum(wait.end_ns - wait.start_ns for wait in sample.synchronisations)
    keeps_pace = abs(leads[-1] - leads[0]) < _HIDDEN_WAIT_SHARE * host_ns
    return min(leads) > sample.steps.step_ns / 2 and keeps_pace and in_calls_ns < host_ns / 2


def _usual_call_ns(sample: Sample) -> float:
    return statistics.median(
        [each.call_end_ns - each.call_ns for each in sample.activities if not each.in_graph] or [0]
    )


def cost_of_tracing_ns(sample: Sample) -> float:
    """Return the host's time that tracing adds to each launch."""
    lowest, highest = _TRACING_LIMITS_NS
    return min(max(_TRACING_OVER_CALL * _usual_call_ns(sample), lowest), highest)


class _Builder:
    def __init__(self, sample: Sample, process: RunProcess, phases: HostPhases, track: Track | None) -> None:
        self.events: list[Event] = []
        self._track = track
        self._sample, self._phases, self._has_loader = sample, phases, process.has_loader
        by_call = groupby(sample.activities, lambda activity: (activity.call_ns, activity.correlation_id))
        self._calls = [list(activities) for _, activities in by_call]
        self._streams = Streams(self.events, sample.activities)
        self._is_throttled = _is_throttled(sample, self._calls)

        self._usual_call_ns, self._tracing_ns = _usual_call_ns(sample), cost_of_tracing_ns(sample)

        calls_of = Counter(call[0].tid for call in self._calls)
        self._main_threads = {tid for tid, count in calls_of.items() if count >= _SIDE_THREAD_SHARE * len(self._calls)}
        self._main_threads |= {process.pid or 0, *process.autograd_tids}
        self._threads = self._main_threads | calls_of.keys()
        self._last_on: dict[int | None, int] = {}  # the last event of each side thread, and under None the chain's
        self._first_activities: list[int] = []  # of each call
        self._step_id = sample.activities[0].step_id

    def _phase_at(self, time_ns: int) -> int | None:
        return self._phases.phase_ids[bisect_right(self._phases.times_ns, time_ns) - 1]

    def _append(self, kind: str, start_ns: int, end_ns: int, tid: int, chain: int | None) -> Event:
        event = Event(kind, self._step_id, start_ns, end_ns, end_ns - start_ns, tid=tid)
        event.phase_id = self._phase_at((start_ns + end_ns) // 2)
        if chain in self._last_on:
            event.follow(self._last_on[chain])
        self._last_on[chain] = len(self.events)
        self.events.append(event)
        return event

    def _places_in(self, start_ns: int, end_ns: int) -> list[tuple[int | None, int]]:
        """Return the places at which the host spent a long stretch, each with its time. The least share None."""
        if not self._track or end_ns - start_ns < _WORTH_DIVIDING_NS:
            return []
        _, index, time_ns = self._track.totals(np.array([start_ns]), np.array([end_ns]))
        longest = zip(index[:_MOST_PLACES].tolist(), time_ns.tolist(), strict=False)
        found: list[tuple[int | None, int]] = [(place, int(ns)) for place, ns in longest if place != NONE]
        return [*found, (None, end_ns - start_ns - sum(ns for _, ns in found))]

    def _described(self, place: int | None) -> Place:
        return self._track.places[place] if self._track and place is not None else Place()

    def _compiler_at(self, time_ns: int) -> int | None:
        """Return the host's place if it is compiling at this time. Its launches are then the compiler's trials."""
        place = int(self._track.at(np.array(time_ns))) if self._track else NONE
        return place if place != NONE and self._described(place).cause == Cause.COMPILING else None

    def _add_loader_wait(self, start_ns: int, end_ns: int, tid: int, place: int | None) -> None:
        wait = self._append("loader", start_ns, end_ns, tid, None)
        wait.own_ns, wait.not_before_ns, wait.place = 0, end_ns, place

    def _add_host_work(self, start_ns: int, end_ns: int, tid: int) -> None:
        """Add the gap between two calls, with an event for each phase in it, and in a long one for each place."""
        times = self._phases.times_ns
        for until_ns in *times[bisect_right(times, start_ns) : bisect_right(times, end_ns)], end_ns:
            places = self._places_in(start_ns, until_ns) or [(self._compiler_at(start_ns), until_ns - start_ns)]
            for place, ns in sorted(
                places, key=lambda each: self._described(each[0]).cause == Cause.WAITING_FOR_LOADER
            ):
                if self._described(place).cause == Cause.WAITING_FOR_LOADER and ns >= _LOADER_WAIT_NS:
                    self._add_loader_wait(start_ns, start_ns + ns, tid, place)
                elif ns > 0:
                    self._append("host", start_ns, start_ns + ns, tid, None).place = place
                start_ns += max(0, ns)

    def _may_wait_for_loader(self, start_ns: int, end_ns: int) -> bool:
        """Guess so of a long gap before an upload, where nothing says what the host did in it."""
        done = len(self._first_activities)
        if not self._has_loader or end_ns - start_ns < _LOADER_WAIT_NS:
            return False
        longest = self._described(next((place for place, _ in self._places_in(start_ns, end_ns)), None))
        is_unknown = longest.method in (None, BY_NEXT_LAUNCH) and not longest.operator
        return is_unknown and any(call[0].is_upload for call in self._calls[done : done + _CALLS_TO_UPLOAD])

    def _add_gap(self, start_ns: int, end_ns: int, tid: int) -> None:
        if self._may_wait_for_loader(start_ns, end_ns):
            self._add_loader_wait(start_ns, end_ns, tid, None)
        elif self._is_throttled and end_ns - start_ns > _HIDDEN_WAIT_SHARE * self._sample.steps.step_ns:
            wait = self._append("wait", start_ns, end_ns, tid, None)
            wait.own_ns, wait.guessed = self._usual_call_ns, True
            for awaited in self._streams.latest_to_end(0, end_ns):
                wait.follow(awaited)
        else:
            self._add_host_work(start_ns, end_ns, tid)

    def _add_call(self, kind: str, start_ns: int, end_ns: int, tid: int) -> tuple[Event, int | None]:
        """Add a call after the gap before it. Return it, and its chain. A side thread keeps pace with the main one."""
        last = self.events[self._last_on[None]] if None in self._last_on else None
        if last is None or (tid in self._main_threads and start_ns >= last.end_ns):
            if last:
                self._add_gap(last.end_ns, start_ns, tid)
            return self._append(kind, start_ns, end_ns, tid, None), None
        call = self._append(kind, start_ns, end_ns, tid, tid)
        call.follow(self._last_on[None], start_ns - last.end_ns)
        return call, tid

    def _take_off_tracing(self, launch: Event) -> None:
        """Take the tracing cost from the call, and what the call cannot give from the work before it."""
        left_ns, event = self._tracing_ns, launch
        while left_ns > 0:
            event.tracing_ns = min(left_ns, (1 - _LEAST_PLAIN_SHARE) * event.own_ns)
            left_ns -= event.tracing_ns
            if not event.follows or self.events[event.follows[0]].kind != "host":
                return
            event = self.events[event.follows[0]]

    def _add_launch(self, activities: list[Activity]) -> None:
        first = activities[0]
        self._step_id = first.step_id
        blocks = first.may_block and first.call_end_ns >= first.start_ns
        # Work can begin before its call has returned. The rest of the call is then an event of its own.
        split_ns = max(first.call_ns, min(first.call_end_ns, first.start_ns))
        launch, chain = self._add_call("launch", first.call_ns, split_ns, first.tid)
        launch.activity_id, launch.place = first.activity_id, self._compiler_at(first.call_ns)
        plain_ns = GRAPH_LAUNCH_NS + GRAPH_NODE_NS * len(activities)
        is_queued = first.start_ns - first.call_end_ns > _FAR_BEHIND_NS
        if (blocks or is_queued) and launch.own_ns > _SLOW_CALL * self._usual_call_ns:
            launch.own_ns = min(launch.own_ns, plain_ns if first.in_graph else self._usual_call_ns)
        self._take_off_tracing(launch)
        if first.in_graph:
            launch.tracing_ns = max(launch.tracing_ns, launch.own_ns - plain_ns)
        if len(self._first_activities) >= _QUEUE_LAUNCHES:
            ahead = self._first_activities[-_QUEUE_LAUNCHES]
            if self.events[ahead].end_ns <= first.call_end_ns:
                launch.follow(ahead)

        position = len(self.events) - 1
        self._first_activities.append(position + 1)
        for activity in activities:
            self._streams.add(activity, position)
        if blocks:
            wait = self._append("wait", split_ns, first.call_end_ns, first.tid, chain)
            wait.activity_id, wait.own_ns = first.activity_id, max(0, first.call_end_ns - first.end_ns)
            wait.follow(position + 1, min(0, first.call_end_ns - first.end_ns))
        elif first.call_end_ns > split_ns:
            rest = self._append("launch", split_ns, first.call_end_ns, first.tid, chain)
            rest.tracing_ns = rest.own_ns if first.in_graph else 0

    def _add_synchronisation(self, call: Synchronisation) -> None:
        if call.kind == "stream_wait":
            self._streams.hold_back(call)
        elif call.tid in self._threads:
            awaited, is_guess = self._streams.awaited_by_host(call)
            wait, _ = self._add_call("wait", call.start_ns, call.end_ns, call.tid)
            wait.guessed = is_guess
            released_ns = max([call.start_ns, *(self.events[each].end_ns for each in awaited)])
            wait.own_ns = max(0, call.end_ns - released_ns)
            if not awaited and self._sample.activities[0].start_ns > call.start_ns:
                wait.own_ns = 0  # it waited for work from before the sample
            for each in awaited:
                wait.follow(each)

    def build(self) -> list[Event]:
        waiting = list(reversed(self._sample.synchronisations))
        for call in self._calls:
            while waiting and waiting[-1].start_ns < call[0].call_ns:
                self._add_synchronisation(waiting.pop())
            self._add_launch(call)
        return self.events


def build(sample: Sample, process: RunProcess, phases: HostPhases, track: Track | None) -> list[Event]:
    """Return the events of a sample, each after all that it follows."""
    return _Builder(sample, process, phases, track).build()
