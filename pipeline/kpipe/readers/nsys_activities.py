"""An nsys export's kernels, copies, memsets and graphs, streamed into one table in order of start."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from kpipe import memory, names
from kpipe.readers import nsys_calls, nsys_target
from kpipe.readers.facts import GRAPH, KERNEL, SCHEMAS, TRANSFER, Facts, fast_writer
from kpipe.readers.nsys_calls import mapped
from kpipe.readers.nsys_export import MISSING, Array, Export

_KERNELS, _COPIES, _MEMSETS, _GRAPHS = (
    f"CUPTI_ACTIVITY_KIND_{kind}" for kind in ("KERNEL", "MEMCPY", "MEMSET", "GRAPH_TRACE")
)
_COPY_KINDS = pa.array([
    "copy", "host_to_device", "device_to_host", "host_to_array", "array_to_host", "array_to_array",
    "array_to_device", "device_to_array", "device_to_device", "host_to_host", "peer_to_peer",
    "unified_host_to_device", "unified_device_to_host", "unified_device_to_device",
])  # fmt: skip
_SCHEMA = SCHEMAS["activities"]
Rows = dict[str, Array]


def _nullable(values: Array) -> pa.Array:
    return pa.array(values, mask=values == MISSING)


def _in_order(parts: Iterator[pa.Table]) -> pa.Table:
    """Sorted by start a column at a time, so that there are never two copies of the whole."""
    columns = pa.concat_tables([_SCHEMA.empty_table(), *parts]).columns
    order = np.argsort(columns[_SCHEMA.names.index("start_ns")].to_numpy(), kind="stable")
    return pa.table([columns.pop(0).take(order) for _ in _SCHEMA], schema=_SCHEMA)


class _KernelNames:
    """Gives each kernel its id, and keeps its names, when its first launch comes by."""

    def __init__(self, export: Export) -> None:
        self._export, self._ids, self._position = export, dict[int, int](), 0
        self.rows: dict[int, dict[str, Any]] = {}
        # The column that tells kernels apart best.
        present = (column for column in ("mangledName", "demangledName", "name") if export.has(_KERNELS, column))
        filled = (column for column in present if export.rows(f"SELECT {column} FROM {_KERNELS} LIMIT 1") != [(None,)])
        self.column = next(filled, export.column(_KERNELS, "shortName"))

    def _add(self, key: int, position: int) -> None:
        export = self._export
        others = f"{export.column(_KERNELS, 'demangledName', 'name')}, {export.column(_KERNELS, 'shortName')}"
        ((demangled, short),) = export.rows(
            f"SELECT {others} FROM {_KERNELS} WHERE rowid >= (SELECT min(rowid) FROM {_KERNELS}) + {position}"
            f" AND coalesce(CAST({self.column} AS INT), {MISSING}) = {key} LIMIT 1"
        )
        strings = export.strings([each for each in (key, demangled, short) if isinstance(each, int)])
        mangled = strings.get(key) if self.column == "mangledName" else None
        name = names.demangle(strings.get(demangled) or strings.get(short) or mangled or f"kernel {max(key, 0)}")
        kernel_id = self._ids[key] = names.kernel_id(mangled or names.plain(name))
        short_name = strings.get(short) or names.split(name)[0]
        self.rows[kernel_id] = {"kernel_id": kernel_id, "name": name, "short_name": short_name, "mangled_name": mangled}

    def ids(self, keys: Array) -> Array:
        """For the table's next rows."""

        def kernel_id(key: int) -> int:
            if key not in self._ids:
                self._add(key, self._position + int(np.argmax(keys == key)))
            return self._ids[key]

        found = mapped(keys, kernel_id)
        self._position += len(keys)
        return found


class Activities:
    """Reading them also finds the processes and cards that did any work."""

    def __init__(self, export: Export, facts: Facts, cards: nsys_target.Cards) -> None:
        self._export, self._facts, self._cards = export, facts, cards
        self._names, self._nodes = _KernelNames(export), nsys_calls.read_graph_nodes(export)
        self.processes: dict[int, int] = {}  # nsys's serial number of each, and ours
        self.broken = 0
        self.in_order = True
        self.has_kernels = False
        self.last_ns = 0

    def _fetch(self, table: str) -> Iterator[Rows]:
        def column(name: str) -> str:
            return self._export.column(table, name)

        def packed(part: str) -> str:  # a column costs more to fetch than to compute
            return f"{column(part + 'X')} << 32 | ({column(part + 'Y')} << 16) | {column(part + 'Z')}"

        own = {
            _KERNELS: {"name": self._names.column, "grid": packed("grid"), "block": packed("block")},
            _COPIES: {name: column(name) for name in ("bytes", "copyKind", "srcKind", "dstKind")},
            _MEMSETS: {"bytes": column("bytes")},
        }.get(table, {})
        common = {name: column(name) for name in ("start", "end", "streamId", "correlationId", "graphNodeId")}
        # A process's id ends in 24 zero bits, where a thread's has its own number.
        place = f"coalesce({column('globalPid')} >> 24 << 24, 0) | coalesce({column('deviceId')}, 0)"
        return self._export.integers(table, place=place, **common, **own)

    def _own_columns(self, table: str, rows: Rows) -> dict[str, Any]:
        if table == _KERNELS:
            shape = {
                f"{part}_{axis}": pa.array((rows[part] >> shift & bits).astype(np.int32), mask=rows[part] == MISSING)
                for part in ("grid", "block")
                for axis, shift, bits in [("x", 32, 2**31 - 1), ("y", 16, 0xFFFF), ("z", 0, 0xFFFF)]
            }
            return shape | {"kernel_id": self._names.ids(rows["name"])}
        if table == _COPIES:
            known = (rows["copyKind"] >= 0) & (rows["copyKind"] < len(_COPY_KINDS))
            return {
                "bytes": _nullable(rows["bytes"]),
                "transfer": _COPY_KINDS.take(rows["copyKind"] * known),
                "pageable": (rows["srcKind"] == 0) | (rows["dstKind"] == 0),
            }
        if table == _MEMSETS:
            return {"bytes": _nullable(rows["bytes"]), "transfer": pa.repeat("memset", len(rows["start"]))}
        return {}

    def _card(self, place: int) -> int:
        return nsys_target.card_number(self._facts, self._cards.of(nsys_target.pid_of(place >> 24), place & 0xFFFFFF))

    def _converted(self, table: str, rows: Rows, calls: nsys_calls.Origins) -> pa.Table:
        count, serial = len(rows["start"]), rows["place"] >> 24
        kind = {_KERNELS: KERNEL, _GRAPHS: GRAPH}.get(table, TRANSFER)
        columns = self._own_columns(table, rows) | {
            "kind": np.full(count, kind, np.int8),
            "process": mapped(serial, lambda each: self.processes.setdefault(each, len(self.processes))),
            "card": mapped(rows["place"], self._card),
            "stream": _nullable(rows["streamId"]),
            "start_ns": rows["start"],
            "end_ns": rows["end"],
            "in_graph": (rows["graphNodeId"] > 0) | (kind == GRAPH),
        }
        columns |= zip(["tid", "call_ns", "call_end_ns"], calls.find(serial, rows["correlationId"]), strict=True)
        if rows["graphNodeId"].max() > 0:
            columns |= zip(["capture_tid", "capture_ns"], self._nodes.find(serial, rows["graphNodeId"]), strict=False)
        arrays = [columns[field.name] if field.name in columns else pa.nulls(count, field.type) for field in _SCHEMA]
        converted = pa.table(arrays, names=_SCHEMA.names).cast(_SCHEMA)
        sound = (rows["end"] >= rows["start"]) & (rows["start"] != MISSING)
        self.broken += count - int(sound.sum())
        self.has_kernels |= kind != TRANSFER
        self.last_ns = max(self.last_ns, int(rows["end"].max()))
        return converted if sound.all() else converted.filter(sound)

    def write(self) -> Array:
        """The largest table is streamed, and the others are merged into it. Returns the calls that wait."""
        export = self._export
        tables = [table for table in (_KERNELS, _COPIES, _MEMSETS, _GRAPHS) if export.has(table, "start", "end")]
        tables.sort(key=lambda table: export.rows(f"SELECT coalesce(max(rowid), 0) FROM {table}"), reverse=True)
        with fast_writer(self._facts.path("activities"), _SCHEMA) as writer:
            calls, waits = nsys_calls.read_calls(export)
            memory.release()
            others = _in_order(self._converted(each, rows, calls) for each in tables[1:] for rows in self._fetch(each))
            memory.release()
            starts, merged, reached = others["start_ns"].to_numpy(), 0, MISSING
            for rows in self._fetch(tables[0]) if tables else ():
                if len(batch := self._converted(tables[0], rows, calls)):
                    own = batch["start_ns"].to_numpy()
                    self.in_order &= bool(own.min() >= reached)
                    reached = max(reached, own.max())
                    due = int(np.searchsorted(starts, reached))
                    batch = pa.concat_tables([others[merged:due], batch]).combine_chunks()
                    writer.write_table(batch.take(np.argsort(batch["start_ns"].to_numpy(), kind="stable")))
                    merged = due
            writer.write_table(others[merged:], row_group_size=1 << 17)
        self._facts.write("names", list(self._names.rows.values()))
        return waits
