"""Works out what each activity and each synchronisation waited for on the GPU.

A stream runs its work in order, and waits for another where the program told it to. A trace names the event of such a
wait only if nsys traced events. Otherwise the edge is guessed from the times, and the event is marked as guessed.
"""

from bisect import bisect_right
from collections import defaultdict

from kpipe.analysis.simulation.events import GRAPH_GAP_NS, LAUNCH_LAG_NS, STREAM_GAP_NS, Event
from kpipe.analysis.simulation.sample import Activity, Synchronisation

_UNEXPLAINED_NS = 10_000  # an activity that starts this much later than it could have was waiting for something


class Streams:
    """The activities that have been added to the events so far, by stream."""

    def __init__(self, events: list[Event], activities: list[Activity]) -> None:
        self._events = events
        self._by_end = sorted(activities, key=lambda activity: activity.end_ns)
        self._ends = [activity.end_ns for activity in self._by_end]
        self._position: dict[int, int] = {}  # by activity_id
        self._in_stream: dict[int | None, list[Activity]] = defaultdict(list)
        self._awaited: dict[int | None, list[tuple[int, bool]]] = defaultdict(list)  # an event, and whether it is sure

    def _last(self, stream: int | None, before_call: int | None = None) -> list[int]:
        for activity in reversed(self._in_stream.get(stream, [])):
            if before_call is None or (activity.correlation_id or 0) < before_call:
                return [self._position[activity.activity_id]]
        return []

    def _last_of_all(self) -> list[int]:
        return [last for stream in self._in_stream for last in self._last(stream)]

    def latest_to_end(self, after_ns: float, until_ns: float) -> list[int]:
        """Return the activity that ended last between two times, if there is one."""
        at = bisect_right(self._ends, until_ns) - 1
        is_found = at >= 0 and self._ends[at] > after_ns and self._by_end[at].activity_id in self._position
        return [self._position[self._by_end[at].activity_id]] if is_found else []

    def awaited_by_host(self, wait: Synchronisation) -> tuple[list[int], bool]:
        """Return the activities for which a synchronisation waited, and whether that is a guess."""
        if wait.kind in ("device", "implicit"):
            found = self._last_of_all()
        elif wait.awaited_stream is not None:
            found = self._last(wait.awaited_stream, wait.record_correlation_id)
        else:
            found = self.latest_to_end(wait.start_ns, wait.end_ns)
            return found, bool(found) and len(self._in_stream) > 1
        return [each for each in found if self._events[each].end_ns <= wait.end_ns + _UNEXPLAINED_NS], False

    def hold_back(self, wait: Synchronisation) -> None:
        """Note that the next activity of a stream waits for an event."""
        if wait.awaited_stream is not None:
            found = [(each, True) for each in self._last(wait.awaited_stream, wait.record_correlation_id)]
        else:
            found = [(each, False) for each in self._last_of_all()]
        self._awaited[wait.waiting_stream] += found

    def _predecessors(self, activity: Activity, event: Event, launched_ns: int) -> list[int]:
        found = self._last(activity.stream)
        for awaited, is_sure in self._awaited.pop(activity.stream, []):
            if awaited not in found and (is_sure or self._events[awaited].end_ns <= activity.start_ns):
                found.append(awaited)
                event.guessed |= not is_sure
        ready_ns = max([launched_ns, *(self._events[each].end_ns for each in found)])
        if activity.start_ns - ready_ns > (0 if activity.in_graph else _UNEXPLAINED_NS):
            unexplained = self.latest_to_end(ready_ns, activity.start_ns)
            event.guessed |= bool(unexplained)
            found += unexplained
        return found

    def add(self, activity: Activity, launch: int) -> None:
        """Add an activity's event. The edge that held it back keeps its traced lag, and the others get a usual one."""
        own_ns = activity.end_ns - activity.start_ns - activity.peer_wait_ns
        event = Event(activity.kind, activity.step_id, activity.start_ns, activity.end_ns, own_ns)
        event.activity_id, event.phase_id = activity.activity_id, activity.phase_id
        usual_lags = {launch: LAUNCH_LAG_NS}
        for earlier in self._predecessors(activity, event, self._events[launch].end_ns):
            usual_lags[earlier] = GRAPH_GAP_NS if activity.in_graph else STREAM_GAP_NS
        holder = max(usual_lags, key=lambda earlier: self._events[earlier].end_ns + usual_lags[earlier])
        for earlier, usual_ns in usual_lags.items():
            lag_ns = activity.start_ns - self._events[earlier].end_ns
            is_traced_lag = earlier == holder and (earlier != launch or bool(self._in_stream))
            event.follow(earlier, lag_ns if is_traced_lag else min(lag_ns, usual_ns))

        self._position[activity.activity_id] = len(self._events)
        self._in_stream[activity.stream].append(activity)
        self._events.append(event)
