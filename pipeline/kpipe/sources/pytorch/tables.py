"""Writes the fact tables from a trace's sorted events."""

import json
from collections.abc import Iterator

import pyarrow as pa

from kpipe.core import jax_scopes
from kpipe.core.database import Connection
from kpipe.facts.builder import Columns, FactsBuilder
from kpipe.facts.schema import SHAPE_COLUMNS, SYNCHRONISING_CALLS
from kpipe.sources.pytorch import memory, slices

_BATCH_ROWS = 1 << 17
_NO_STREAM = "(-1, 4294967295)"  # CUPTI's value where no stream applies, signed and not
_TIMES = "start_ns - origin_ns() AS start_ns, end_ns - origin_ns() AS end_ns"

_CALLS = f"SELECT process, tid, name, {_TIMES}, correlation_id FROM calls JOIN processes USING (pid)"
# A GPU's events do not say which process they belong to. Work whose call was not recorded goes to the first.
_OWNED_WORK = """
CREATE VIEW owned_work AS
SELECT work.*, gpu, coalesce(process, 0) AS process, call, coalesce(call_name LIKE '%GraphLaunch%', false) AS in_graph
FROM work JOIN gpus USING (track, device) LEFT JOIN (
    SELECT correlation_id, min(process) AS process, min(position) AS call, min(name) AS call_name
    FROM calls JOIN processes USING (pid) GROUP BY ALL
) USING (correlation_id)
"""
_ACTIVITIES = f"""
SELECT kind, process, gpu, stream, {_TIMES}, correlation_id, in_graph, kernel_id, {", ".join(SHAPE_COLUMNS)},
    registers_per_thread, shared_bytes, transfer, bytes, pageable
FROM owned_work ORDER BY start_ns, position
"""
_RANGES = f"""
SELECT process, tid, if(kind = 'operator', kind, 'push_pop') AS kind, name, {_TIMES}
FROM spans JOIN processes USING (pid) WHERE kind IN ('operator', 'annotation') AND end_ns >= start_ns
ORDER BY spans.start_ns, spans.end_ns DESC, position
"""
_SYNCHRONISATIONS = f"""
SELECT CASE
        WHEN name LIKE '%StreamWaitEvent%' THEN 'stream_wait'
        WHEN name LIKE '%StreamSynchronize%' THEN 'stream'
        WHEN name LIKE '%EventSynchronize%' THEN 'event'
        ELSE 'device' END AS kind,
    process, tid, {_TIMES}, correlation_id, gpu,
    if(kind = 'stream_wait' AND stream NOT IN {_NO_STREAM}, stream, NULL) AS waiting_stream,
    CASE WHEN kind = 'stream' AND stream NOT IN {_NO_STREAM} THEN stream
        WHEN event_stream NOT IN {_NO_STREAM} THEN event_stream END AS awaited_stream,
    if(record_correlation_id > 0, record_correlation_id, NULL) AS record_correlation_id
FROM calls JOIN processes USING (pid)
    LEFT JOIN (SELECT DISTINCT ON (correlation_id) * FROM waits) USING (correlation_id)
    LEFT JOIN (SELECT device, min(gpu) AS gpu FROM gpus GROUP BY ALL HAVING count(*) = 1) USING (device)
WHERE regexp_matches(name, '{SYNCHRONISING_CALLS}|StreamWaitEvent') ORDER BY start_ns
"""
# A graph's launch is in an operator at most as a whole, so its kernels get none.
_SITES = f"""
WITH askers AS (
    SELECT process, correlation_id, start_ns, call, in_graph, scope, collective, message_bytes, group_size
    FROM owned_work
    UNION ALL BY NAME
    SELECT process, correlation_id, start_ns, position AS call, false AS in_graph
    FROM calls JOIN processes USING (pid) WHERE regexp_matches(name, '{SYNCHRONISING_CALLS}')
)
SELECT process, a.correlation_id, a.start_ns - origin_ns() AS start_ns,
    coalesce(o.position, if(j.scope IS NULL, NULL, a.start_ns - origin_ns())) AS operator_call,
    coalesce(o.name, j.operator) AS operator, o.arguments, coalesce(s.modules, j.modules) AS modules,
    coalesce(j.backward, s.backward) AS backward, recomputed, location, model_location,
    coalesce(a.collective, o.collective) AS collective,
    coalesce(a.message_bytes, o.message_bytes) AS message_bytes, coalesce(a.group_size, o.group_size) AS group_size
FROM askers a LEFT JOIN call_sites s ON s.position = a.call LEFT JOIN scopes j USING (scope)
    LEFT JOIN (FROM spans WHERE position IN (SELECT operator FROM call_sites)) o
        ON o.position = if(in_graph, NULL, s.operator)
WHERE coalesce(o.name, j.operator, s.modules, location, model_location, a.collective) IS NOT NULL
"""
_HOST_SITES = """
SELECT process, e.tid, time_ns - origin_ns() AS start_ns, o.position AS operator_call, o.name AS operator, o.arguments,
    modules, backward, recomputed, location, model_location, collective, message_bytes, group_size, blocks
FROM edges e JOIN processes USING (pid) JOIN call_sites s USING (position) LEFT JOIN spans o ON o.position = s.operator
    LEFT JOIN foreach_guesses g ON g.position = o.position
"""
_MARKS = """
SELECT process, tid, (start_ns + end_ns) // 2 - origin_ns() AS time_ns, name AS key
FROM spans JOIN processes USING (pid) WHERE kind = 'mark'
"""


def _batches(connection: Connection, query: str) -> Iterator[Columns]:
    for batch in connection.sql(query).to_arrow_reader(_BATCH_ROWS):
        yield dict(zip(batch.schema.names, batch.columns, strict=True))


def _register_scopes(connection: Connection) -> None:
    """Make the table scopes, with what each of JAX's names says."""
    rows = []
    for (scope,) in connection.sql("SELECT DISTINCT scope FROM work WHERE scope <> ''").fetchall():
        found = jax_scopes.parse(scope)
        modules = json.dumps(found.modules) if found.modules else None
        rows.append({"scope": scope, "operator": found.operator, "modules": modules, "backward": found.backward})
    schema = pa.schema(dict.fromkeys(["scope", "operator", "modules"], pa.string()) | {"backward": pa.bool_()})
    connection.register("scopes", pa.Table.from_pylist(rows, schema))


def write(connection: Connection, builder: FactsBuilder, is_of_host_alone: bool) -> None:
    """Write all tables. The database must have the events, call_sites, processes, gpus and the macro origin_ns."""
    connection.execute(_OWNED_WORK)
    _register_scopes(connection)
    builder.write_calls({**batch, "name": batch["name"].dictionary_encode()} for batch in _batches(connection, _CALLS))
    builder.write_activities(_batches(connection, _ACTIVITIES))
    queries = {"ranges": _RANGES, "synchronisations": _SYNCHRONISATIONS, "marks": _MARKS, "host_slices": slices.QUERY}
    if connection.sql("FROM memory LIMIT 1").fetchall():
        queries["memory_events"] = memory.QUERY
    for table, query in (queries | ({"host_sites": _HOST_SITES} if is_of_host_alone else {"sites": _SITES})).items():
        builder.write_batches(table, _batches(connection, query))
