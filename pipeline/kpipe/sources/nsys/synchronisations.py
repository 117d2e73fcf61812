"""Reads what each synchronisation and stream wait in an nsys export waited for.

The calls come from the table of API calls. CUPTI adds a record with the stream or the event for most of them, and with
--cuda-event-trace=true one for each cudaEventRecord, which says on which stream the event was recorded. The kind is
taken from the call's name, because nsys 2025.3 stores a stream synchronisation with the type of a stream wait.
"""

import re

import pyarrow as pa

from kpipe.core import database
from kpipe.core.database import Connection
from kpipe.facts.builder import FactsBuilder
from kpipe.facts.schema import SYNCHRONISING_CALLS
from kpipe.sources.nsys.export import Export, nullable
from kpipe.sources.nsys.identities import Identities, place_sql

_WAITS, _EVENTS = "CUPTI_ACTIVITY_KIND_SYNCHRONIZATION", "CUPTI_ACTIVITY_KIND_CUDA_EVENT"
_NO_ID = 2**32 - 1  # CUPTI's value for a stream or an event that does not apply
_COLUMNS = {"correlation_id": "correlationId", "stream": "streamId", "event": "eventId", "recording": "eventSyncId"}

# An event is recorded many times. eventSyncId tells the recordings apart; before nsys had that column, a wait is for
# the event's latest recording, and correlation ids rise with time.
_QUERY = f"""
WITH calls AS (
    SELECT *, CASE
        WHEN name LIKE '%StreamWaitEvent%' THEN 'stream_wait'
        WHEN name LIKE '%StreamSynchronize%' THEN 'stream'
        WHEN name LIKE '%EventSynchronize%' THEN 'event'
        ELSE 'device' END AS kind
    FROM api_calls WHERE name IN (SELECT unnest($names::VARCHAR[]))
),
described AS (
    SELECT calls.*, gpu, nullif(stream, {_NO_ID}) AS stream, event, recording
    FROM calls LEFT JOIN cupti_waits USING (process, correlation_id)
    QUALIFY row_number() OVER (PARTITION BY process, tid, start_ns, correlation_id ORDER BY gpu, stream) = 1
)
SELECT w.kind, w.process, w.tid, w.start_ns, w.end_ns, w.correlation_id, w.gpu,
    if(w.kind = 'stream_wait', w.stream, NULL) AS waiting_stream,
    if(w.kind = 'stream', w.stream, e.stream) AS awaited_stream,
    e.correlation_id AS record_correlation_id
FROM described w ASOF LEFT JOIN cupti_events e
    ON e.process = w.process AND e.event = w.event AND coalesce(e.recording, 0) = coalesce(w.recording, 0)
    AND e.correlation_id < w.correlation_id
ORDER BY w.start_ns, w.process, w.tid
"""


def _load(export: Export, table: str, identities: Identities) -> pa.Table:
    """Return CUPTI's records with the facts' numbers for processes and GPUs."""
    names = ["process", "gpu", *_COLUMNS]
    pieces = [pa.schema(dict.fromkeys(names, pa.int64())).empty_table()]
    if export.has(table, "correlationId", "globalPid"):
        wanted = {name: export.column(table, column) for name, column in _COLUMNS.items()}
        for rows in export.integers(table, place=place_sql(export, table), **wanted):
            where = [identities.processes(rows["place"]), identities.known_gpus(rows["place"])]
            pieces.append(pa.table([*where, *(nullable(rows[name]) for name in _COLUMNS)], names=names))
    return pa.concat_tables(pieces)


def read(export: Export, connection: Connection, identities: Identities, builder: FactsBuilder) -> None:
    """Write the table of synchronisations. The calls and the activities must have been written."""
    names = [name for name in builder.call_names if re.search(f"{SYNCHRONISING_CALLS}|StreamWaitEvent", name)]
    if not names:
        return
    connection.register("cupti_waits", _load(export, _WAITS, identities))
    connection.register("cupti_events", _load(export, _EVENTS, identities))
    connection.execute(f"CREATE VIEW api_calls AS FROM {database.parquet(builder.facts.path('api_calls'))}")
    builder.write_arrow("synchronisations", connection.sql(_QUERY, params={"names": names}).to_arrow_table())
