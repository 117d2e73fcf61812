"""A run in the Trace Event format (JSON), which Perfetto opens: a process for each card and for each rank."""

import json
from collections.abc import Iterator
from typing import Any, TextIO

from kpipe.database import Connection
from kpipe.store.run import records
from kpipe.views.results import each_row

_RANK_PIDS = 100_000  # cards are processes 1 and up

# pid, track, whether its slices may nest, name, category, start, end, arguments
_SLICES = f"""
WITH work AS (
    SELECT gpu, rank, stream, start_ns, end_ns, phase_id, label, category,
        json_object('grid', [grid_x, grid_y, grid_z], 'block', [block_x, block_y, block_z],
            'launch_id', launch_id) AS details
    FROM launches JOIN kernels USING (kernel_id)
    UNION ALL SELECT gpu, rank, stream, start_ns, end_ns, phase_id, kind, 'transfer', json_object('bytes', bytes)
    FROM transfers
    UNION ALL SELECT gpu, rank, stream, start_ns, end_ns, phase_id, 'graph', 'graph', json_object() FROM graphs
)
SELECT gpu + 1, concat('rank ', rank, ' stream ', stream), false, label, category, start_ns, end_ns,
    json_merge_patch(details, json_object('phase', path))::VARCHAR
FROM work LEFT JOIN (SELECT phase_id, path FROM phases) USING (phase_id)
UNION ALL
SELECT {_RANK_PIDS} + rank, if(kind = 'start_end', 'start/end ranges', concat('thread ', tid, ' ' || domain)),
    kind <> 'start_end', name, 'nvtx', start_ns, end_ns, '{{}}'
FROM ranges
ORDER BY 6, 7 DESC
"""
_COUNTERS = """
SELECT gpu + 1, signal, time_ns, value FROM power_samples
WHERE regexp_matches(signal, '_(w|mhz|c)$') AND time_ns >= 0 AND isfinite(value) ORDER BY time_ns
"""


def _event(**fields: Any) -> str:
    return json.dumps(fields)


def _slices(connection: Connection) -> Iterator[str]:
    """Slices on one thread must nest, so one that overlaps another goes to a further lane of its track."""
    tracks: dict[tuple[int, str], list[tuple[int, list[int]]]] = {}  # each lane's tid, and the ends of its open slices
    tids = 0
    for pid, track, nests, name, category, start, end, details in each_row(connection.execute(_SLICES)):
        lanes = tracks.setdefault((pid, track), [])
        for lane in lanes:
            while lane[1] and lane[1][-1] <= start:
                lane[1].pop()
            if not lane[1] or (nests and end <= lane[1][-1]):
                break
        else:
            tids += 1
            lanes.append(lane := (2 * _RANK_PIDS + tids, []))
            title = track if len(lanes) == 1 else f"{track} ({len(lanes)})"
            yield _event(ph="M", name="thread_name", pid=pid, tid=lane[0], args={"name": title})
        lane[1].append(end)
        yield (
            f'{{"ph": "X", "name": {json.dumps(name)}, "cat": {json.dumps(category)}, "pid": {pid}, "tid": {lane[0]},'
            f' "ts": {start / 1e3:.3f}, "dur": {(end - start) / 1e3:.3f}, "args": {details}}}'
        )


def _events(connection: Connection) -> Iterator[str]:
    for process in records(
        connection,
        "SELECT gpu + 1 AS pid, concat('GPU ', gpu, ' ' || name, ' on ' || host) AS name FROM gpus"
        f" UNION SELECT {_RANK_PIDS} + rank, 'rank ' || rank FROM ranges ORDER BY 1",
    ):
        yield _event(ph="M", name="process_name", pid=process["pid"], args={"name": process["name"]})
    yield from _slices(connection)
    for pid, signal, time_ns, value in each_row(connection.execute(_COUNTERS)):
        yield _event(ph="C", name=signal, pid=pid, ts=time_ns / 1e3, args={"value": value})


def write(connection: Connection, out: TextIO) -> None:
    out.write('{"displayTimeUnit": "ns", "traceEvents": [')
    out.writelines(f"{',' if number else ''}\n{event}" for number, event in enumerate(_events(connection)))
    out.write("\n]}\n")
