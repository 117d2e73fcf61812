"""NVTX ranges, and kpipe.annotate's marks, from an nsys export."""

from itertools import islice

import pyarrow as pa

from kpipe.database import Connection
from kpipe.readers.nsys_export import Export

_MARK, _PUSH_POP, _START_END, _DOMAIN = 34, 59, 60, 75
_TABLE = "NVTX_EVENTS"

# PyTorch's emit_nvtx makes a range with a name of its own for every operator call, and XLA for every thunk and pass.
_OPERATOR = r", (op_id|seq|stashed seq) ?= ?-?\d|, sizes = \[|^(Thunk|XlaPass\w*):#"

RANGES = f"""
SELECT process, tid, CASE WHEN type = {_START_END} THEN 'start_end'
        WHEN regexp_matches(name, '{_OPERATOR}') THEN 'operator' ELSE 'push_pop' END AS kind,
    domain, name, start AS start_ns, greatest(start, coalesce(stop, $last_ns)) AS end_ns
FROM nvtx JOIN processes USING (serial) WHERE type IN ({_PUSH_POP}, {_START_END}) ORDER BY start, stop DESC, position
"""
MARKS = f"""
SELECT process, tid, start AS time_ns, name AS key, payload AS value
FROM nvtx JOIN processes USING (serial) WHERE type = {_MARK} AND domain = 'kpipe'
"""


def _text(blobs: pa.Array) -> pa.Array:
    """Names need not be UTF-8, and DuckDB would write Parquet that nothing can read."""
    try:
        return blobs.cast(pa.string())
    except pa.ArrowInvalid:
        return pa.array([blob.decode(errors="replace") for blob in blobs.to_pylist()], pa.string())


def load(export: Export, connection: Connection) -> None:
    """Make the view `nvtx`, with registered strings and domains resolved."""
    connection.execute(
        "CREATE TABLE nvtx_events (position BIGINT, start BIGINT, stop BIGINT, type INT, serial BIGINT, tid INT,"
        " domain_id BIGINT, payload DOUBLE, name VARCHAR)"
    )
    if export.has(_TABLE, "start", "eventType", "globalTid"):
        text, text_id, domain, stop, payload = (
            export.column(_TABLE, name) for name in ("text", "textId", "domainId", "end", "doubleValue")
        )
        registered = f"(SELECT value FROM StringIds WHERE id = {text_id})" if export.has("StringIds") else "NULL"
        with export.stream(
            f"SELECT rowid, start, {stop}, eventType, globalTid >> 24, globalTid & 16777215, coalesce({domain}, 0),"
            f" CAST(coalesce({payload}, 0) AS REAL), CAST(coalesce({text}, {registered}, '') AS BLOB) FROM {_TABLE}"
            f" WHERE eventType IN ({_MARK}, {_PUSH_POP}, {_START_END}, {_DOMAIN}) AND globalTid IS NOT NULL"
        ) as batches:
            while some := list(islice(batches, 32)):
                rows = pa.concat_batches(some)
                columns = [*rows.columns[:-1], _text(rows.columns[-1])]
                connection.from_arrow(pa.table(columns, names=list("abcdefghi"))).insert_into("nvtx_events")
    connection.execute(f"""
        CREATE VIEW nvtx AS
        SELECT *, CASE WHEN domain_id <> 0 THEN coalesce(domain_name, 'domain ' || domain_id) END AS domain
        FROM nvtx_events LEFT JOIN (
            SELECT serial, domain_id, min(name) AS domain_name FROM nvtx_events WHERE type = {_DOMAIN} GROUP BY ALL
        ) USING (serial, domain_id)
    """)
