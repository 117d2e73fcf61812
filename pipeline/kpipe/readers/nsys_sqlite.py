"""An nsys SQLite export of any schema since 2020."""

import re
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import adbc_driver_manager
import duckdb
import numpy as np
import pyarrow as pa

from kpipe import database, memory
from kpipe.database import Connection
from kpipe.errors import Finding, KpipeError
from kpipe.readers import nsys_nvtx, nsys_target
from kpipe.readers.facts import Facts, Process
from kpipe.readers.nsys_activities import Activities
from kpipe.readers.nsys_calls import CALLS, mapped
from kpipe.readers.nsys_export import Export

_KNOWN_TABLES = re.compile(r"CUPTI_ACTIVITY_|TARGET_INFO_|NVTX_EVENTS$|ANALYSIS_DETAILS$|StringIds$")


def _read_processes(export: Export, connection: Connection, facts: Facts, working: list[int]) -> list[int]:
    """The serial numbers of the processes with GPU work, then of those with only ranges."""
    others = connection.execute("SELECT DISTINCT serial FROM nvtx_events WHERE type <> 75 ORDER BY 1").fetchall()
    serials = list(dict.fromkeys(working + [serial for (serial,) in others]))
    ranks, autograd = nsys_target.ranks(export, working or serials), nsys_target.autograd_threads(export)
    for serial in serials:
        tids = [thread & 0xFFFFFF for thread in autograd if thread >> 24 == serial]
        facts.processes.append(Process(nsys_target.pid_of(serial), ranks.get(serial), tids))
    numbered = {"process": pa.array(range(len(serials)), pa.int32()), "serial": pa.array(serials, pa.int64())}
    connection.from_arrow(pa.table(numbered)).create("processes")
    return serials


def _explain_gaps(export: Export, activities: Activities, facts: Facts) -> None:
    if activities.broken:
        message = f"{activities.broken:,} GPU activities in {facts.label} end before they start, and were left out."
        facts.findings.append(Finding("bad_timestamps", "warning", message, "Record the trace again."))
    if activities.has_kernels:
        return
    if export.has(CALLS) and export.rows(f"SELECT 1 FROM {CALLS} LIMIT 1"):
        cause = "CUDA calls were recorded, so either the program launched none in that time or nsys lost them"
        remedy = "Check the capture's bounds. On WSL2 or gVisor, `kpipe doctor` gives the setting that stops the loss."
    else:
        cause = "no CUDA call was recorded, so the program used no GPU or CUDA tracing was off"
        remedy = "Record with `kpipe capture -- COMMAND`, or with `nsys profile --trace=cuda,nvtx`."
    facts.findings.append(Finding("no_kernels", "warning", f"{facts.label} has no kernels: {cause}.", remedy))


def _read(export: Export, connection: Connection, facts: Facts) -> None:
    nsys_target.read_session(export, facts)
    cards = nsys_target.Cards(export)
    activities = Activities(export, facts, cards)
    with ThreadPoolExecutor(1) as pool:
        loading = pool.submit(nsys_nvtx.load, export, connection)
        waits = activities.write()
        loading.result()
    memory.release()
    serials = _read_processes(export, connection, facts, list(activities.processes))
    nsys_target.read_power(export, facts, cards)
    facts.findings += nsys_target.warnings(export, list(activities.processes))
    _explain_gaps(export, activities, facts)

    thread, start, end = waits[np.isin(waits[:, 0] >> 24, serials)].T
    columns = {"process": mapped(thread >> 24, serials.index), "tid": thread & 0xFFFFFF}
    facts.write("waits", columns | {"start_ns": start, "end_ns": end})
    (last_range,) = connection.execute("SELECT max(stop) FROM nvtx_events").fetchall()[0]
    facts.recorded_ns = max(facts.recorded_ns or 0, activities.last_ns, last_range or 0, int(end.max(initial=0)))
    queries = {"ranges": nsys_nvtx.RANGES.replace("$last_ns", str(facts.recorded_ns)), "marks": nsys_nvtx.MARKS}
    if not activities.in_order:
        unsorted = facts.path("activities").replace(facts.path("unsorted"))
        queries["activities"] = f"FROM {database.parquet(unsorted)} ORDER BY start_ns, end_ns, process, stream"
    for table, query in queries.items():
        connection.execute(f"COPY ({query}) TO {database.path_literal(facts.path(table))} (FORMAT parquet)")
    facts.path("unsorted").unlink(missing_ok=True)


def read(path: Path, facts: Facts, scratch: Path, memory_limit: str | None) -> Facts:
    damage = (
        sqlite3.Error,
        adbc_driver_manager.Error,
        pa.ArrowInvalid,
        duckdb.InvalidInputException,
        duckdb.ConversionException,
    )
    try:
        with closing(Export(path, scratch)) as export, database.connect(scratch / "spill", memory_limit) as connection:
            if not any(map(_KNOWN_TABLES.match, export.tables)):
                raise KpipeError("it is an SQLite database, but not an export of Nsight Systems")
            _read(export, connection, facts)
    except damage as error:
        raise KpipeError(f"this SQLite export is damaged ({str(error).splitlines()[0]}). Export it again.") from error
    return facts
