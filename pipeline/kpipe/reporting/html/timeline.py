"""The data of the page's timeline: what the host and the GPU did during one step, each at its true time."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import pairwise

from kpipe.analysis.simulation import traced_path
from kpipe.core import units
from kpipe.core.database import Row
from kpipe.reporting.html import overview
from kpipe.reporting.html.payload import Event, Lane, Timeline
from kpipe.reporting.html.scope import Scope
from kpipe.store.query import answer

_MOST_ACTIVITIES, _MOST_CALLS, _MOST_RANGES, _MOST_GAPS, _MOST_READINGS = 5000, 3000, 1500, 1500, 300
_MOST_STREAMS, _MOST_THREADS, _DEEPEST = 8, 3, 5
_SMALLEST_HOST_GAP_NS = 1000
_SLOWEST_SENSOR_NS = 2 * 10**9  # between two readings
_ACTIVITIES = """
SELECT rank, gpu, stream AS lane, start_ns, end_ns, kernel_id, module_id, operator, location, model_location
FROM launches LEFT JOIN (SELECT operator_id, name AS operator FROM operators) USING (operator_id)
UNION ALL BY NAME SELECT rank, gpu, stream AS lane, start_ns, end_ns, replace(kind, '_', ' ') AS text FROM transfers
UNION ALL BY NAME SELECT rank, gpu, stream AS lane, start_ns, end_ns, 'a whole graph' AS text FROM graphs
"""
_CALLS = "SELECT rank, tid AS lane, start_ns, end_ns, name AS text FROM api_calls"
# Events that are shorter than the resolution are joined with their neighbours. The longest stands for them.
_JOINED = """
SELECT lane, min(start_ns) AS start_ns, max(end_ns) AS end_ns, count(*) AS events,
    arg_max_null(COLUMNS('^(kernel_id|module_id|operator|.*location|text)$'), (end_ns - start_ns, start_ns))
FROM ({events}) WHERE {where}
GROUP BY lane, if(end_ns - start_ns >= {resolution}, 2 * start_ns, 2 * (start_ns // {resolution}) + 1)
ORDER BY 2 LIMIT {most} + 1
"""
_GAPS = """
SELECT start_ns, end_ns, host_ns, host_operator AS operator, host_location AS location, count(*) OVER () AS all_rows,
    if(cause IN ('host', 'queued'), NULL, cause) AS cause,
    CASE WHEN host_ns IS NULL THEN 'unknown' WHEN host_ns <= queued_ns THEN 'queued' WHEN after_sync THEN 'sync'
        ELSE 'host' END AS text
FROM idle WHERE {where} ORDER BY duration_ns DESC, start_ns LIMIT {most}
"""
_SIMULATED_PATH = """
SELECT start_ns, end_ns, if(kind IN ('kernel', 'transfer', 'graph'), 'gpu', 'host') FROM step_events
WHERE critical AND kind <> 'wait' AND class_id IS NOT DISTINCT FROM ? AND {where}
"""
_WAITS = "SELECT end_ns FROM synchronisations WHERE kind <> 'stream_wait' AND {where} ORDER BY 1"
_RANGES = """
SELECT range_id, parent_id, tid, name AS text, start_ns, end_ns, count(*) OVER () AS all_rows FROM ranges
WHERE {where} AND kind <> 'start_end' ORDER BY end_ns - start_ns DESC, range_id LIMIT {most}
"""


class _Builder:
    """Fills in the lanes of a timeline. `class_id` is that of its step."""

    def __init__(self, scope: Scope, shown: Timeline, class_id: int | None = None) -> None:
        self._scope, self._shown, self._class_id = scope, shown, class_id
        self._first, self._last = shown["start_ns"] - shown["lead_ns"], shown["start_ns"] + shown["ns"]
        self._during = f"start_ns < {self._last} AND end_ns > {self._first}"
        self._texts: dict[str, int] = {}

    def _text(self, text: str | None) -> int | None:
        return None if text is None else self._texts.setdefault(text, len(self._texts))

    def _note(self, sentence: str) -> None:
        if sentence not in self._shown["notes"]:
            self._shown["notes"].append(sentence)

    def _longest(self, query: str, where: str, most: int, noun: str) -> list[Row]:
        rows = self._scope.rows(query.format(where=f"{where} AND {self._during}", most=self._scope.most(most)))
        if rows and rows[0]["all_rows"] > len(rows):
            self._note(f"Of {rows[0]['all_rows']:,} {noun}, the longest {len(rows):,} are drawn.")
        return rows

    def _joined(self, events: str, where: str, most: int) -> list[Row]:
        """Fetch events at the finest resolution at which they fit."""
        resolution = 1
        while True:
            found = self._scope.rows(
                _JOINED.format(events=events, where=f"{where} AND {self._during}", resolution=resolution, most=most)
            )
            if len(found) <= most or resolution > self._last - self._first:
                if resolution > 1:
                    self._note("Short events that follow each other are drawn as one.")
                return found
            resolution = max(3 * resolution, 2 * (self._last - self._first) // most)

    def _event(self, row: Row) -> Event:
        return Event(
            start=row["start_ns"] - self._shown["start_ns"],
            ns=row["end_ns"] - row["start_ns"],
            text=self._text(row.get("text")),
            events=row.get("events", 1),
            kernel_id=row.get("kernel_id"),
            module=row.get("module"),
            operator=self._text(row.get("operator")),
            location=self._text(row.get("location")),
            model_location=self._text(row.get("model_location")),
            cause=self._text(row.get("cause")),
        )

    def _events(self, spans: Iterable[tuple[int, int, str]]) -> list[Event]:
        return [self._event({"start_ns": start, "end_ns": end, "text": text}) for start, end, text in spans]

    def _host_lanes(self) -> list[Lane]:
        of_rank = f"rank = {self._scope.rank}"
        calls = self._joined(_CALLS, of_rank, self._scope.most(_MOST_CALLS))
        ranges = self._longest(_RANGES, of_rank, _MOST_RANGES, "ranges")
        depths: dict[tuple[int, int], int] = {}  # a parent is longer than its children, and so comes first
        for row in ranges:
            depths[row["tid"], row["range_id"]] = depths.get((row["tid"], row["parent_id"]), -1) + 1
        if max(depths.values(), default=0) >= _DEEPEST:
            self._note(f"Ranges are drawn {_DEEPEST} deep.")
        threads = Counter([row["lane"] for row in calls] + [row["tid"] for row in ranges])
        if len(threads) > _MOST_THREADS:
            self._note(f"Of {len(threads):,} threads, the busiest {_MOST_THREADS} are drawn.")
        lanes = []
        for tid in sorted(tid for tid, _ in threads.most_common(_MOST_THREADS) if tid is not None):
            nested = [
                Lane(kind="ranges", title="" if depth else f"Thread {tid}", events=[]) for depth in range(_DEEPEST)
            ]
            for row in (row for row in ranges if row["tid"] == tid and depths[tid, row["range_id"]] < _DEEPEST):
                nested[depths[tid, row["range_id"]]]["events"].append(self._event(row))
            title = "Its calls" if nested[0]["events"] else f"Calls of {tid}"
            own = [self._event(row) for row in calls if row["lane"] == tid]
            lanes += [*nested, Lane(kind="calls", title=title, events=own)]
        return lanes

    def _stream_lanes(self, activities: Sequence[Row]) -> list[Lane]:
        busy_ns = Counter[int]()
        for row in activities:
            busy_ns[row["lane"]] += row["end_ns"] - row["start_ns"]
        busiest = [stream for stream, _ in busy_ns.most_common(_MOST_STREAMS)]
        lanes = {stream: Lane(kind="stream", title=f"Stream {stream}", events=[]) for stream in busiest}
        others = Lane(kind="stream", title="Other streams", events=[])
        for row in activities:
            lanes.get(row["lane"], others)["events"].append(self._event(row))
        return [*lanes.values(), others]

    def _path(self, activities: Sequence[Row], gaps: Sequence[Row]) -> Iterable[tuple[int, int, str]]:
        """Return the start, the end and the place of each piece of the critical path."""
        if self._shown["is_simulated"]:
            query = _SIMULATED_PATH.format(where=f"{self._scope.where} AND {self._during}")
            return self._scope.connection.execute(query, [self._class_id]).fetchall()
        waits = self._scope.rows(_WAITS.format(where=f"rank = {self._scope.rank} AND {self._during}"))
        on_gpu, on_host = traced_path.walk(
            [(row["start_ns"], row["end_ns"]) for row in activities],
            {gap["end_ns"] for gap in gaps if (gap["host_ns"] or 0) >= _SMALLEST_HOST_GAP_NS},
            [row["end_ns"] for row in waits],
            self._shown["start_ns"],
        )
        return [*((*span, "gpu") for span in on_gpu), *((*span, "host") for span in on_host)]

    def _path_lane(self, pieces: Iterable[tuple[int, int, str]]) -> Lane:
        """Join the pieces that follow each other in one place."""
        joined: list[tuple[int, int, str]] = []
        for start, end, place in sorted(pieces):
            if joined and joined[-1][2] == place:
                start, end = joined[-1][0], max(end, joined.pop()[1])
            joined.append((start, end, place))
        return Lane(kind="path", title="Critical path", events=self._events(joined))

    def _power_lane(self) -> Lane:
        """A reading stands for the time since the one before it. A log that gave no energy is not drawn."""
        first, last = self._first - _SLOWEST_SENSOR_NS, self._last + _SLOWEST_SENSOR_NS
        most = self._scope.most(_MOST_READINGS) * (last - first) // max(1, self._last - self._first)
        found = overview.readings(self._scope, first, last, most) if self._shown["energy_j"] else []
        spans = [
            (before["time_ns"], reading["time_ns"], units.watts(reading["value"]))
            for before, reading in pairwise(row for row in found if row["is_power"])
            if reading["time_ns"] > self._first and before["time_ns"] < self._last
        ]
        return Lane(kind="power", title="Power", events=self._events(spans))

    def build(self) -> Timeline:
        scope = self._scope
        activities = self._joined(_ACTIVITIES, scope.where, scope.most(_MOST_ACTIVITIES))
        gaps = self._longest(_GAPS, scope.on_gpu, _MOST_GAPS, "gaps")
        lanes = [
            *self._host_lanes(),
            *self._stream_lanes(activities),
            self._power_lane(),
            self._path_lane(self._path(activities, gaps)),
            Lane(kind="idle", title="GPU idle", events=list(map(self._event, gaps))),
        ]
        self._shown["lanes"], self._shown["texts"] = [lane for lane in lanes if lane["events"]], list(self._texts)
        return self._shown


def _empty(stretch: Row, lead_ns: int) -> Timeline:
    return Timeline(
        which=stretch["which"],
        start_ns=stretch["start_ns"],
        ns=stretch["duration_ns"],
        energy_j=stretch["energy_j"],
        lead_ns=lead_ns,
        is_simulated=stretch["is_simulated"],
        lanes=[],
        texts=[],
        notes=[],
    )


def _of_step(scope: Scope, step: Row) -> Timeline:
    (first,) = scope.rows("SELECT min(call_ns) AS call_ns FROM launches WHERE step_id = ?", step["step_id"])
    lead_ns = min(step["duration_ns"] // 4, max(0, step["start_ns"] - (first["call_ns"] or step["start_ns"])))
    return _Builder(scope, _empty(step, lead_ns), step["class_id"]).build()


def data(scope: Scope, summary: Row) -> list[Timeline]:
    """Return a typical step of the view's class and the slowest, or else the whole run."""
    if scope.rank is None or not summary.get("span_ns"):
        return []
    steps = answer(scope.connection, "notable_steps", where=scope.in_class)
    if not steps:
        whole = {**summary, "which": "run", "duration_ns": summary["span_ns"], "is_simulated": False}
        return [_Builder(scope, _empty(whole, 0)).build()]
    typical, slowest = sorted(steps, key=lambda step: step["which"] != "typical")
    return [
        _of_step(scope, step)
        for step in ([typical] if typical["step_id"] == slowest["step_id"] else [typical, slowest])
    ]
