"""The data of the page's timeline: what the host and the GPU did during one step, each at its true time."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from kpipe.analysis.simulation import traced_path
from kpipe.core.database import Row
from kpipe.reporting.html.scope import Scope
from kpipe.store.query import answer

_MOST_ACTIVITIES, _MOST_CALLS, _MOST_RANGES, _MOST_GAPS = 5000, 3000, 1500, 1500
_MOST_STREAMS, _MOST_THREADS, _DEEPEST = 8, 3, 5
_SMALLEST_HOST_GAP_NS = 1000
_ACTIVITIES = """
SELECT rank, gpu, stream AS lane, start_ns, end_ns, kernel_id, module_id, NULL AS text FROM launches
UNION ALL SELECT rank, gpu, stream, start_ns, end_ns, NULL, NULL, replace(kind, '_', ' ') FROM transfers
UNION ALL SELECT rank, gpu, stream, start_ns, end_ns, NULL, NULL, 'a whole graph' FROM graphs
"""
_CALLS = "SELECT rank, tid AS lane, start_ns, end_ns, NULL AS kernel_id, NULL AS module_id, name AS text FROM api_calls"
# Events that are shorter than the resolution are joined with their neighbours. The longest stands for them.
_JOINED = """
SELECT lane, min(start_ns) AS start_ns, max(end_ns) AS end_ns, count(*) AS events,
    arg_max((kernel_id, module_id, text), end_ns - start_ns) AS longest
FROM ({events}) WHERE {where}
GROUP BY lane, if(end_ns - start_ns >= {resolution}, 2 * start_ns, 2 * (start_ns // {resolution}) + 1)
ORDER BY 2 LIMIT {most} + 1
"""
_GAPS = """
SELECT start_ns, end_ns, host_ns, CASE
    WHEN host_ns IS NULL THEN 'unknown' WHEN host_ns <= queued_ns THEN 'queued' WHEN after_sync THEN 'sync' ELSE 'host'
END AS cause FROM idle WHERE {where} ORDER BY duration_ns DESC LIMIT {most}
"""
_SIMULATED_PATH = """
SELECT start_ns, end_ns, if(kind IN ('kernel', 'transfer', 'graph'), 'gpu', 'host') FROM step_events
    ANTI JOIN (SELECT class_id FROM step_classes WHERE NOT is_main) USING (class_id)
WHERE critical AND kind <> 'wait' AND {where}
"""
_WAITS = "SELECT end_ns FROM synchronisations WHERE kind <> 'stream_wait' AND {where} ORDER BY 1"
_RANGES = """
SELECT range_id, parent_id, tid, name, start_ns, end_ns FROM ranges
WHERE {where} AND kind <> 'start_end' ORDER BY end_ns - start_ns DESC, range_id LIMIT {most}
"""


@dataclass
class Lane:
    """A row of the chart. An event is its start from that of the step, its length, and then what `kind` calls for."""

    kind: str  # ranges, calls, stream, idle or path
    title: str
    events: list[tuple[object, ...]] = field(default_factory=list)


@dataclass
class Timeline:
    """One step, or a whole run that has none."""

    which: str  # typical, slowest or run
    start_ns: int
    ns: int
    energy_j: float | None
    lead_ns: int  # how much of the time before the step is shown, since the host runs ahead
    is_simulated: bool
    lanes: list[Lane] = field(default_factory=list)
    texts: list[str] = field(default_factory=list)  # events name these by their position
    is_joined: bool = False


class _Builder:
    def __init__(self, scope: Scope, shown: Timeline, module_of: Mapping[int, int]) -> None:
        self._scope, self._shown, self._module_of = scope, shown, module_of
        self._first, self._last = shown.start_ns - shown.lead_ns, shown.start_ns + shown.ns
        self._during = f"start_ns < {self._last} AND end_ns > {self._first}"
        self._texts: dict[str, int] = {}

    def _span(self, start_ns: int, end_ns: int) -> tuple[int, int]:
        return start_ns - self._shown.start_ns, end_ns - start_ns

    def _text(self, text: str | None) -> int | None:
        return None if text is None else self._texts.setdefault(text, len(self._texts))

    def _joined(self, events: str, where: str, most: int) -> list[Row]:
        """Fetch events at the finest resolution at which they fit."""
        resolution = 1
        while True:
            found = self._scope.rows(
                _JOINED.format(events=events, where=f"{where} AND {self._during}", resolution=resolution, most=most)
            )
            if len(found) <= most or resolution > self._last - self._first:
                self._shown.is_joined |= resolution > 1
                return found
            resolution = max(3 * resolution, 2 * (self._last - self._first) // most)

    def _event(self, row: Row) -> tuple[object, ...]:
        kernel_id, module_id, text = row["longest"]
        return (
            *self._span(row["start_ns"], row["end_ns"]),
            self._text(text),
            row["events"],
            kernel_id,
            self._module_of.get(module_id),
        )

    def _host_lanes(self) -> list[Lane]:
        of_rank = f"rank = {self._scope.rank}"
        calls = self._joined(_CALLS, of_rank, self._scope.most(_MOST_CALLS))
        ranges = self._scope.rows(
            _RANGES.format(where=f"{of_rank} AND {self._during}", most=self._scope.most(_MOST_RANGES))
        )
        depths: dict[tuple[int, int], int] = {}  # a parent is longer than its children, and so comes first
        for row in ranges:
            depths[row["tid"], row["range_id"]] = depths.get((row["tid"], row["parent_id"]), -1) + 1
        threads = Counter([row["lane"] for row in calls] + [row["tid"] for row in ranges])
        lanes = []
        for tid in sorted(tid for tid, _ in threads.most_common(_MOST_THREADS) if tid is not None):
            nested = [Lane("ranges", "" if depth else f"Thread {tid}") for depth in range(_DEEPEST)]
            for row in (row for row in ranges if row["tid"] == tid and depths[tid, row["range_id"]] < _DEEPEST):
                nested[depths[tid, row["range_id"]]].events.append(
                    (*self._span(row["start_ns"], row["end_ns"]), self._text(row["name"]))
                )
            title = "Its calls" if nested[0].events else f"Calls of {tid}"
            lanes += [*nested, Lane("calls", title, [self._event(row)[:4] for row in calls if row["lane"] == tid])]
        return lanes

    def _stream_lanes(self, activities: Sequence[Row]) -> list[Lane]:
        busy_ns = Counter[int]()
        for row in activities:
            busy_ns[row["lane"]] += row["end_ns"] - row["start_ns"]
        lanes = {stream: Lane("stream", f"Stream {stream}") for stream, _ in busy_ns.most_common(_MOST_STREAMS)}
        others = Lane("stream", "Other streams")
        for row in activities:
            lanes.get(row["lane"], others).events.append(self._event(row))
        return [*lanes.values(), others]

    def _path(self, activities: Sequence[Row], gaps: Sequence[Row]) -> Iterable[tuple[int, int, str]]:
        """Return the start, the end and the place of each piece of the critical path."""
        if self._shown.is_simulated:
            query = _SIMULATED_PATH.format(where=f"{self._scope.where} AND {self._during}")
            return self._scope.connection.execute(query).fetchall()
        waits = self._scope.rows(_WAITS.format(where=f"rank = {self._scope.rank} AND {self._during}"))
        on_gpu, on_host = traced_path.walk(
            [(row["start_ns"], row["end_ns"]) for row in activities],
            {gap["end_ns"] for gap in gaps if (gap["host_ns"] or 0) >= _SMALLEST_HOST_GAP_NS},
            [row["end_ns"] for row in waits],
            self._shown.start_ns,
        )
        return [*((*span, "gpu") for span in on_gpu), *((*span, "host") for span in on_host)]

    def _path_lane(self, pieces: Iterable[tuple[int, int, str]]) -> Lane:
        """Join the pieces that follow each other in one place."""
        joined: list[tuple[int, int, str]] = []
        for start, end, place in sorted(pieces):
            if joined and joined[-1][2] == place:
                start, end = joined[-1][0], max(end, joined.pop()[1])
            joined.append((start, end, place))
        return Lane("path", "Critical path", [(*self._span(start, end), place) for start, end, place in joined])

    def build(self) -> Timeline:
        scope = self._scope
        activities = self._joined(_ACTIVITIES, scope.where, scope.most(_MOST_ACTIVITIES))
        gaps = scope.rows(_GAPS.format(where=f"{scope.on_gpu} AND {self._during}", most=scope.most(_MOST_GAPS)))
        idle = Lane("idle", "GPU idle", [(*self._span(gap["start_ns"], gap["end_ns"]), gap["cause"]) for gap in gaps])
        lanes = [
            *self._host_lanes(),
            *self._stream_lanes(activities),
            idle,
            self._path_lane(self._path(activities, gaps)),
        ]
        self._shown.lanes, self._shown.texts = [lane for lane in lanes if lane.events], list(self._texts)
        return self._shown


def _of_step(scope: Scope, step: Row) -> Timeline:
    ((first_call,),) = scope.connection.execute(
        f"SELECT min(call_ns) FROM launches WHERE step_id = {step['step_id']}"
    ).fetchall()
    lead_ns = min(step["duration_ns"] // 4, max(0, step["start_ns"] - (first_call or step["start_ns"])))
    return Timeline(
        step["which"], step["start_ns"], step["duration_ns"], step["energy_j"], lead_ns, step["is_simulated"]
    )


def data(scope: Scope, summary: Row, module_of: Mapping[int, int]) -> list[Timeline]:
    """Return a typical step and the slowest, or else the whole run. `module_of` gives a module's place in the view."""
    if scope.rank is None or not summary.get("span_ns"):
        return []
    steps = sorted(
        answer(scope.connection, "notable_steps", where=scope.where), key=lambda step: step["which"] != "typical"
    )
    shown = [_of_step(scope, step) for step in steps]
    whole = Timeline("run", summary["start_ns"], summary["span_ns"], summary["energy_j"], 0, False)
    return [_Builder(scope, each, module_of).build() for each in shown or [whole]]
