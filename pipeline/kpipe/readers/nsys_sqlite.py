"""An nsys SQLite export of any schema since 2020: GPU activities, joined to the API calls that made them."""

import re
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import Any

import adbc_driver_manager
import duckdb
import pyarrow as pa

from kpipe import database, names
from kpipe.database import Connection
from kpipe.errors import Finding, KpipeError
from kpipe.readers import nsys_nvtx, nsys_target
from kpipe.readers.facts import GRAPH, KERNEL, SHAPE_COLUMNS, TRANSFER, Facts, Process
from kpipe.readers.nsys_export import Export

_PREFIX = "CUPTI_ACTIVITY_KIND_"
_KERNELS, _CALLS = f"{_PREFIX}KERNEL", f"{_PREFIX}RUNTIME"
_KNOWN_TABLES = re.compile(r"CUPTI_ACTIVITY_|TARGET_INFO_|NVTX_EVENTS$|ANALYSIS_DETAILS$|StringIds$")
# Calls that never put work on the GPU. Most of a trace's API rows are these.
_NO_WORK = re.compile(r"Get|Query|IsCapturing|Peek|Event(?!Sync)|Set(Device|Attribute|Current)|Occupancy|CallConfig")
_COPY_KINDS = [
    "copy", "host_to_device", "device_to_host", "host_to_array", "array_to_host", "array_to_array",
    "array_to_device", "device_to_array", "device_to_device", "host_to_host", "peer_to_peer",
    "unified_host_to_device", "unified_device_to_host", "unified_device_to_device",
]  # fmt: skip

_ACTIVITIES = f"""
WITH events AS (
    SELECT {KERNEL} AS kind, * EXCLUDE (name_key) FROM kernels JOIN kernel_ids USING (name_key)
    UNION ALL BY NAME SELECT {TRANSFER} AS kind, *, 'memset' AS transfer FROM memsets
    UNION ALL BY NAME SELECT {GRAPH} AS kind, * FROM graphs
    UNION ALL BY NAME
    SELECT {TRANSFER} AS kind, * EXCLUDE (direction, source, target), 0 IN (source, target) AS pageable,
        coalesce({_COPY_KINDS}[direction + 1], 'copy') AS transfer
    FROM copies
),
-- Correlation ids repeat across processes. A runtime call and the driver call inside it can share one.
made AS (
    SELECT serial, correlation, min(tid) AS tid, min(start) AS call_ns, max(stop) AS call_end_ns
    FROM calls GROUP BY ALL
)
SELECT kind::TINYINT AS kind, process, card, stream, start AS start_ns, stop AS end_ns, tid::INT AS tid, call_ns,
    call_end_ns, coalesce(node, 0) <> 0 OR kind = {GRAPH} AS in_graph, capture_tid, capture_ns, kernel_id,
    {", ".join(f"{column}::INT AS {column}" for column in SHAPE_COLUMNS)}, transfer, bytes, pageable
FROM events JOIN places USING (serial, device) LEFT JOIN made USING (serial, correlation)
    LEFT JOIN nodes USING (serial, node)
WHERE stop >= start
ORDER BY start, stop, process, stream
"""
# A blocking copy waits for the stream just as a synchronisation does.
_WAITS = """
SELECT process, tid::INT AS tid, start AS start_ns, stop AS end_ns FROM calls JOIN processes USING (serial)
WHERE name IN (SELECT id FROM wait_names)
"""


def _queries(export: Export, idle_calls: list[int]) -> dict[str, tuple[list[str], str | None]]:
    """For each working table, its columns (all integers) and the SQLite query for them, if the export has them."""

    def events(table: str, **extra: str) -> tuple[list[str], str | None]:
        def column(name: str) -> str:
            return export.column(table, name)

        columns = {
            "start": "start",
            "stop": '"end"',
            "serial": f"coalesce({column('globalPid')} >> 24, 0)",
            "device": f"coalesce({column('deviceId')}, 0)",
            "stream": column("streamId"),
            "correlation": column("correlationId"),
            "node": column("graphNodeId"),
        } | {name: column(source) for name, source in extra.items()}
        query = f"SELECT {', '.join(f'{value} AS {name}' for name, value in columns.items())} FROM {table}"
        return list(columns), query if export.has(table, "start", "end") else None

    shape = {column: column[:-2] + column[-1].upper() for column in SHAPE_COLUMNS}
    name_id = export.column(_CALLS, "nameId")
    calls = (
        f'SELECT start, "end" AS stop, globalTid >> 24 AS serial, globalTid & 16777215 AS tid, correlationId, {name_id}'
        f" FROM {_CALLS} WHERE coalesce({name_id}, -1) NOT IN ({','.join(map(str, idle_calls))})"
    )
    return {
        "kernels": events(_KERNELS, name_key=_name_column(export), **shape),
        "calls": (
            ["start", "stop", "serial", "tid", "correlation", "name"],
            calls if export.has(_CALLS, "start", "end", "globalTid", "correlationId") else None,
        ),
        "memsets": events(f"{_PREFIX}MEMSET", bytes="bytes"),
        "copies": events(f"{_PREFIX}MEMCPY", bytes="bytes", direction="copyKind", source="srcKind", target="dstKind"),
        "graphs": events(f"{_PREFIX}GRAPH_TRACE"),
    }


def _name_column(export: Export) -> str:
    """The column that tells kernels apart best."""
    for column in "mangledName", "demangledName", "name":
        if export.has(_KERNELS, column) and export.rows(f"SELECT {column} FROM {_KERNELS} LIMIT 1") != [(None,)]:
            return column
    return "shortName"


def _load_events(export: Export, connection: Connection) -> None:
    api = export.rows("SELECT id, value FROM StringIds WHERE value GLOB 'cu*'") if export.has("StringIds") else []
    waits = [key for key, name in api if re.search(r"Synchronize|Memcpy(?!.*Async)", name)]
    connection.execute("CREATE TABLE wait_names AS SELECT unnest(?::BIGINT[]) AS id", [waits])
    queries = _queries(export, [key for key, name in api if _NO_WORK.search(name)])

    def load(table: str) -> None:
        columns, query = queries[table]
        with connection.cursor() as cursor:
            cursor.execute(f"CREATE TABLE {table} ({', '.join(f'{column} BIGINT' for column in columns)})")
            if query:
                with export.stream(query) as batches:
                    cursor.from_arrow(batches).insert_into(table)

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(load, queries))


def _create(connection: Connection, table: str, rows: list[tuple[Any, ...]], **columns: pa.DataType) -> None:
    arrays = [pa.array([row[i] for row in rows], kind) for i, kind in enumerate(columns.values())]
    connection.from_arrow(pa.table(arrays, names=list(columns))).create(table)


def _read_names(export: Export, connection: Connection, facts: Facts) -> None:
    key = _name_column(export)
    # The first row of each kernel has its other names. Rows were loaded in the export's order.
    firsts = connection.execute("SELECT name_key, min(rowid) FROM kernels GROUP BY ALL").fetchall()
    columns = ", ".join(export.column(_KERNELS, *names) for names in ([key], ["demangledName", "name"], ["shortName"]))
    rows = []
    if firsts:
        (lowest,) = export.rows(f"SELECT min(rowid) FROM {_KERNELS}")[0]
        guesses = ",".join(str(lowest + position) for _, position in firsts)
        rows = export.rows(f"SELECT {columns} FROM {_KERNELS} WHERE rowid IN ({guesses})")
        if len({row[0] for row in rows}) < len(firsts):  # rows were deleted from the export
            rows = export.rows(f"SELECT {columns} FROM {_KERNELS} GROUP BY 1")
    strings = export.strings([each for row in rows for each in row if each is not None])
    kernels, ids = {}, []
    for name_key, demangled, short in rows:
        mangled = strings.get(name_key) if key == "mangledName" else None
        name = names.demangle(strings.get(demangled) or strings.get(short) or mangled or f"kernel {name_key}")
        kernel_id = names.kernel_id(mangled or names.plain(name))
        short_name = strings.get(short) or names.split(name)[0]
        kernels[kernel_id] = {"kernel_id": kernel_id, "name": name, "short_name": short_name, "mangled_name": mangled}
        ids.append((-1 if name_key is None else name_key, kernel_id))
    connection.execute("UPDATE kernels SET name_key = -1 WHERE name_key IS NULL")
    facts.write("names", list(kernels.values()))
    _create(connection, "kernel_ids", ids, name_key=pa.int64(), kernel_id=pa.int64())


def _read_graph_nodes(export: Export, connection: Connection) -> None:
    """When each node was first recorded. Instantiating a graph clones its nodes, and clones can be cloned."""
    made: dict[tuple[int, int], tuple[int, int]] = {}
    for table in "CUDA_GRAPH_NODE_EVENTS", "CUDA_GRAPH_EVENTS":
        if export.has(table, "start", "globalTid", "graphNodeId", "originalGraphNodeId"):
            for start, thread, node, original in export.rows(
                f"SELECT start, globalTid, graphNodeId, originalGraphNodeId FROM {table} "
                "WHERE globalTid IS NOT NULL ORDER BY start"
            ):
                serial = thread >> 24
                if not original:
                    made.setdefault((serial, node), (thread & 0xFFFFFF, start))
                elif (serial, original) in made:
                    made[serial, node] = made[serial, original]
                else:  # captured before the trace began
                    made.pop((serial, node), None)
    rows = [(*key, *where) for key, where in made.items()]
    _create(
        connection, "nodes", rows, serial=pa.int64(), node=pa.int64(), capture_tid=pa.int32(), capture_ns=pa.int64()
    )


def _read_processes(export: Export, connection: Connection, facts: Facts) -> None:
    places = connection.execute(
        " UNION ".join(f"SELECT DISTINCT serial, device FROM {t}" for t in ("kernels", "memsets", "copies", "graphs"))
        + " ORDER BY ALL"
    ).fetchall()
    working = sorted({serial for serial, _ in places})
    others = connection.execute("SELECT DISTINCT serial FROM nvtx_events WHERE type <> 75 ORDER BY 1").fetchall()
    serials = list(dict.fromkeys(working + [serial for (serial,) in others]))
    ranks, autograd = nsys_target.ranks(export, working or serials), nsys_target.autograd_threads(export)
    for serial in serials:
        tids = [thread & 0xFFFFFF for thread in autograd if thread >> 24 == serial]
        facts.processes.append(Process(nsys_target.pid_of(serial), ranks.get(serial), tids))
    _create(connection, "processes", list(enumerate(serials)), process=pa.int32(), serial=pa.int64())

    cards = nsys_target.Cards(export)
    numbered = [
        (serial, device, serials.index(serial), nsys_target.card_number(facts, cards.of(serial & 0xFFFFFF, device)))
        for serial, device in places
    ]
    _create(connection, "places", numbered, serial=pa.int64(), device=pa.int64(), process=pa.int32(), card=pa.int32())
    nsys_target.read_power(export, facts, cards)
    facts.findings += nsys_target.warnings(export, working)


def _explain_gaps(export: Export, connection: Connection, facts: Facts) -> None:
    def rows(table: str, where: str = "true") -> int:
        return int(connection.execute(f"SELECT count(*) FROM {table} WHERE {where}").fetchall()[0][0])

    if broken := sum(rows(t, "(stop >= start) IS NOT TRUE") for t in ("kernels", "memsets", "copies", "graphs")):
        message = f"{broken:,} GPU activities in {facts.label} end before they start, and were left out."
        facts.findings.append(Finding("bad_timestamps", "warning", message, "Record the trace again."))
    if rows("kernels") or rows("graphs"):
        return
    if export.has(_CALLS) and export.rows(f"SELECT 1 FROM {_CALLS} LIMIT 1"):
        cause = "CUDA calls were recorded, so either the program launched none in that time or nsys lost them"
        remedy = "Check the capture's bounds. On WSL2 or gVisor, `kpipe doctor` gives the setting that stops the loss."
    else:
        cause = "no CUDA call was recorded, so the program used no GPU or CUDA tracing was off"
        remedy = "Record with `kpipe capture -- COMMAND`, or with `nsys profile --trace=cuda,nvtx`."
    facts.findings.append(Finding("no_kernels", "warning", f"{facts.label} has no kernels: {cause}.", remedy))


def _read(export: Export, connection: Connection, facts: Facts) -> None:
    nsys_target.read_session(export, facts)
    _load_events(export, connection)
    nsys_nvtx.load(export, connection)
    _read_names(export, connection, facts)
    _read_graph_nodes(export, connection)
    _read_processes(export, connection, facts)
    _explain_gaps(export, connection, facts)
    latest = " UNION ALL ".join(f"SELECT max(stop) FROM {t}" for t in ("kernels", "calls", "nvtx_events"))
    facts.recorded_ns = max(ns or 0 for (ns,) in [(facts.recorded_ns,), *connection.execute(latest).fetchall()])
    for table, query in {
        "activities": _ACTIVITIES,
        "waits": _WAITS,
        "ranges": nsys_nvtx.RANGES.replace("$last_ns", str(facts.recorded_ns)),
        "marks": nsys_nvtx.MARKS,
    }.items():
        connection.execute(f"COPY ({query}) TO {database.path_literal(facts.path(table))} (FORMAT parquet)")


def read(path: Path, facts: Facts, scratch: Path, memory_limit: str | None) -> Facts:
    try:
        with closing(Export(path, scratch)) as export, database.connect(scratch / "spill", memory_limit) as connection:
            if not any(map(_KNOWN_TABLES.match, export.tables)):
                raise KpipeError("it is an SQLite database, but not an export of Nsight Systems")
            _read(export, connection, facts)
    except (
        sqlite3.Error,
        adbc_driver_manager.Error,
        duckdb.InvalidInputException,
        duckdb.ConversionException,
    ) as error:
        raise KpipeError(f"this SQLite export is damaged ({str(error).splitlines()[0]}). Export it again.") from error
    return facts
