"""What made an nsys export's GPU activities: API calls, and the capture of graphs' nodes."""

import re
from collections.abc import Callable

import numpy as np
import pyarrow as pa

from kpipe.readers.nsys_export import MISSING, Array, Export

CALLS = "CUPTI_ACTIVITY_KIND_RUNTIME"
# Calls that never put work on the GPU. Most of a trace's API rows are these.
_NO_WORK = re.compile(r"Get|Query|IsCapturing|Peek|Event(?!Sync)|Set(Device|Attribute|Current)|Occupancy|CallConfig")
# A blocking copy waits for the stream just as a synchronisation does.
_WAITS = re.compile(r"Synchronize|Memcpy(?!.*Async)")
_SAMPLE_ROWS = 20_000
_ID_BITS = 50  # a node's id has its graph's in the upper half


def mapped(values: Array, number: Callable[[int], int]) -> Array:
    """For values of which few are distinct. `number` is asked once for each."""
    if len(values) and values.min() == values.max():
        return np.full(len(values), number(int(values[0])))
    encoded = pa.array(values).dictionary_encode()
    return np.asarray(np.array(list(map(number, encoded.dictionary.to_pylist())), np.int64)[encoded.indices])


class Origins:
    """A thread and times for each id. Ids repeat across processes, and a call and the one inside it can share one."""

    def __init__(self) -> None:
        self._serials: dict[int, int] = {}
        # Each begins with its last row, which matches nothing.
        self._parts: list[list[Array]] = [[np.array([2**62])], *([np.zeros(1, kind)] for kind in ("i4", "i8", "i8"))]
        self._columns: list[Array] = []

    def _keys(self, serial: Array, ids: Array) -> Array:
        process = mapped(serial, lambda each: self._serials.setdefault(each, len(self._serials)))
        return np.asarray(process << _ID_BITS | ids & (2**_ID_BITS - 1))

    def add(self, thread: Array, ids: Array, start: Array, end: Array) -> None:
        columns = self._keys(thread >> 24, ids), (thread & 0xFFFFFF).astype(np.int32), start, end
        for part, values in zip(self._parts, columns, strict=True):
            part.insert(-1, values)

    def finish(self) -> "Origins":
        while self._parts:
            self._columns.append(np.concatenate(self._parts.pop(0)))
        if (self._columns[0][1:] < self._columns[0][:-1]).any():
            order = np.argsort(self._columns[0], kind="stable")
            self._columns = [self._columns.pop(0)[order] for _ in range(4)]
        if not (fresh := np.append(True, self._columns[0][1:] != self._columns[0][:-1])).all():
            firsts, ways = np.flatnonzero(fresh), [np.minimum, np.minimum, np.minimum, np.maximum]
            self._columns = [combine.reduceat(self._columns.pop(0), firsts) for combine in ways]
        return self

    def find(self, serial: Array, ids: Array) -> list[pa.Array]:
        """The thread, start and end for each id; NULL where it is not known."""
        keys = self._keys(serial, ids)
        rows = np.searchsorted(self._columns[0], keys)
        unknown = (self._columns[0][rows] != keys) | (ids == MISSING)
        return [pa.array(column[rows], mask=unknown) for column in self._columns[1:]]


def _without_commonest(export: Export, idle: list[int]) -> str:
    """A condition that drops most calls with these names. A few comparisons take a third as long as NOT IN."""
    if not export.has(CALLS, "nameId"):
        return "1"
    latest = f"SELECT nameId FROM {CALLS} ORDER BY rowid DESC LIMIT {_SAMPLE_ROWS}"
    commonest = export.rows(
        f"SELECT nameId FROM ({latest}) WHERE nameId IN ({','.join(map(str, idle))})"
        f" GROUP BY 1 HAVING count(*) > {_SAMPLE_ROWS // 100} ORDER BY count(*) DESC"
    )
    return " AND ".join(f"nameId IS NOT {name}" for (name,) in commonest) or "1"


def read_calls(export: Export) -> tuple[Origins, Array]:
    """The calls by correlation id, and a row of (thread, start, end) for each that waits for the card."""
    api = export.rows("SELECT id, value FROM StringIds WHERE value GLOB 'cu*'") if export.has("StringIds") else []
    idle, waiting = ([key for key, name in api if pattern.search(name)] for pattern in (_NO_WORK, _WAITS))
    calls, waits = Origins(), [np.empty((0, 3), np.int64)]
    if export.has(CALLS, "start", "end", "globalTid", "correlationId"):
        name, wanted = export.column(CALLS, "nameId"), _without_commonest(export, idle)
        for rows in export.integers(
            CALLS, wanted, thread="globalTid", start="start", end='"end"', id="correlationId", name=name
        ):
            kept = ~np.isin(rows["name"], idle) & (np.minimum(rows["thread"], rows["end"]) != MISSING)
            rows = {column: values[kept] for column, values in rows.items()}
            calls.add(rows["thread"], rows["id"], rows["start"], rows["end"])
            at = np.isin(rows["name"], waiting)
            waits.append(np.column_stack([rows[column][at] for column in ("thread", "start", "end")]))
    return calls.finish(), np.concatenate(waits)


def read_graph_nodes(export: Export) -> Origins:
    """When each node was first recorded. Instantiating a graph clones its nodes, and clones can be cloned."""
    made: dict[tuple[int, int], tuple[int, int]] = {}
    for table in "CUDA_GRAPH_NODE_EVENTS", "CUDA_GRAPH_EVENTS":
        if export.has(table, "start", "globalTid", "graphNodeId", "originalGraphNodeId"):
            for start, thread, node, original in export.rows(
                f"SELECT start, globalTid, graphNodeId, originalGraphNodeId FROM {table} "
                "WHERE globalTid IS NOT NULL AND graphNodeId IS NOT NULL ORDER BY start"
            ):
                serial = thread >> 24
                if not original:
                    made.setdefault((serial, node), (thread, start))
                elif (serial, original) in made:
                    made[serial, node] = made[serial, original]
                else:  # captured before the trace began
                    made.pop((serial, node), None)
    node, thread, start = np.array([(key[1], *where) for key, where in made.items()], np.int64).reshape(-1, 3).T
    nodes = Origins()
    nodes.add(thread, node, start, start)
    return nodes.finish()
