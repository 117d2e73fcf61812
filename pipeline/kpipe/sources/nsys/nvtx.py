"""Reads the NVTX ranges of an nsys export, and the marks of kpipe.annotate."""

from itertools import islice

import pyarrow as pa

from kpipe.core.database import Connection
from kpipe.facts.builder import FactsBuilder
from kpipe.sources.nsys.export import Export
from kpipe.sources.nsys.identities import Identities

_TABLE = "NVTX_EVENTS"
_MARK, _PUSH_POP, _START_END, _DOMAIN_NAME = 34, 59, 60, 75  # nsys's event types
_BATCHES_AT_ONCE = 32

# PyTorch's emit_nvtx makes a range with a name of its own for every operator call, and XLA for every thunk and pass.
_OPERATOR = r", (op_id|stashed seq) ?= ?-?\d|, seq = -?\d|::\w+, seq=-?\d|, sizes = \[|^(Thunk|Xla\w+):#"

_COLUMNS = {
    "position": "BIGINT",
    "start": "BIGINT",
    "stop": "BIGINT",
    "type": "INTEGER",
    "serial": "BIGINT",
    "tid": "INTEGER",
    "domain_id": "BIGINT",
    "payload": "DOUBLE",
    "name": "VARCHAR",
}
_WITH_DOMAINS = f"""
CREATE VIEW nvtx AS
SELECT *, CASE WHEN domain_id <> 0 THEN coalesce(domain_name, 'domain ' || domain_id) END AS domain
FROM nvtx_events JOIN processes USING (serial) LEFT JOIN (
    SELECT serial, domain_id, min(name) AS domain_name FROM nvtx_events WHERE type = {_DOMAIN_NAME} GROUP BY ALL
) USING (serial, domain_id)
"""
_RANGES = f"""
SELECT process, tid,
    CASE WHEN type = {_START_END} THEN 'start_end'
        WHEN regexp_matches(name, '{_OPERATOR}') AND NOT regexp_matches(name, '^Xla(Module|Compile):#') THEN 'operator'
        ELSE 'push_pop' END AS kind,
    domain, name, start AS start_ns, greatest(start, coalesce(stop, $recorded_ns)) AS end_ns
FROM nvtx WHERE type IN ({_PUSH_POP}, {_START_END}) ORDER BY start, stop DESC, position
"""
_MARKS = f"""
SELECT process, tid, start AS time_ns, name AS key, payload AS value FROM nvtx
WHERE type = {_MARK} AND (domain = 'kpipe' OR name LIKE 'kpipe::mark %')
"""
# A pop closes the innermost range. So where one is missed, the range around it stays open, and recurs inside itself.
_NEVER_CLOSED = f"""
WITH left_open AS (
    SELECT name, start, EXISTS (
        FROM nvtx n WHERE (n.serial, n.tid, n.name) = (o.serial, o.tid, o.name) AND n.start > o.start
    ) AS recurs
    FROM nvtx o WHERE stop IS NULL AND type = {_PUSH_POP}
)
SELECT arg_min(name, (NOT recurs, start)), count(*), bool_or(recurs) FROM left_open HAVING count(*) > 0
"""


def _as_text(blobs: pa.Array) -> pa.Array:
    """Decode names, which need not be UTF-8. DuckDB would write those into Parquet that nothing can read."""
    try:
        return blobs.cast(pa.string())
    except pa.ArrowInvalid:
        return pa.array([blob.decode(errors="replace") for blob in blobs.to_pylist()], pa.string())


def load(export: Export, connection: Connection) -> None:
    """Copy the NVTX events into DuckDB's table nvtx_events, with registered strings looked up."""
    connection.execute(f"CREATE TABLE nvtx_events ({', '.join(f'{name} {kind}' for name, kind in _COLUMNS.items())})")
    if not export.has(_TABLE, "start", "eventType", "globalTid"):
        return
    text, text_id, domain, stop, payload = (
        export.column(_TABLE, name) for name in ("text", "textId", "domainId", "end", "doubleValue")
    )
    registered = f"(SELECT value FROM StringIds WHERE id = {text_id})" if export.has("StringIds") else "NULL"
    with export.stream(
        f"SELECT rowid, start, {stop}, eventType, globalTid >> 24, globalTid & 0xFFFFFF, coalesce({domain}, 0),"
        f" CAST(coalesce({payload}, 0) AS REAL), CAST(coalesce({text}, {registered}, '') AS BLOB) FROM {_TABLE}"
        f" WHERE eventType IN ({_MARK}, {_PUSH_POP}, {_START_END}, {_DOMAIN_NAME}) AND globalTid IS NOT NULL"
    ) as batches:
        while some := list(islice(batches, _BATCHES_AT_ONCE)):
            *numbers, names = pa.concat_batches(some).columns
            connection.from_arrow(pa.table([*numbers, _as_text(names)], list(_COLUMNS))).insert_into("nvtx_events")


def write(connection: Connection, identities: Identities, builder: FactsBuilder) -> list[int]:
    """Store the loaded ranges and marks, and return the serial numbers of the processes that made any.

    A range that was never closed ends with the recording.
    """
    found = connection.execute(f"SELECT DISTINCT serial FROM nvtx_events WHERE type <> {_DOMAIN_NAME} ORDER BY 1")
    serials = [serial for (serial,) in found.fetchall()]
    processes = pa.array([identities.process(serial) for serial in serials], pa.int32())
    connection.register("processes", pa.table({"process": processes, "serial": pa.array(serials, pa.int64())}))
    connection.execute(_WITH_DOMAINS)

    ((last_stop,),) = connection.execute("SELECT max(stop) FROM nvtx_events").fetchall()
    builder.facts.recorded_ns = max(builder.facts.recorded_ns or 0, builder.last_ns, last_stop or 0)
    ranges = connection.sql(_RANGES, params={"recorded_ns": builder.facts.recorded_ns})
    builder.write_arrow("ranges", ranges.to_arrow_table())
    builder.write_arrow("marks", connection.sql(_MARKS).to_arrow_table())
    for name, count, recurs in connection.execute(_NEVER_CLOSED).fetchall():
        builder.report("range_never_popped" if recurs else "range_left_open", range=name, others=count - 1 or None)
    return serials
