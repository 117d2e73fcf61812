"""Writes the allocations and frees of a trace that was recorded with profile_memory=True, each with its site.

kpipe's hook adds a list of the tensors that were there when it began to record names. Then only that stretch counts.
"""

import json

import pyarrow as pa

from kpipe.core.database import Connection
from kpipe.facts.schema import Mark

_TENSORS = pa.schema(
    {"device": pa.int64(), "address": pa.int64(), "bytes": pa.int64(), "kind": pa.string(), "modules": pa.string()}
)
# The CPU's memory, as device -1, counts only in a program of which the hook says that it is on the CPU.
_DROP_OTHERS = f"""
DELETE FROM memory WHERE (device < 0 AND NOT EXISTS (FROM tensors WHERE device < 0))
    OR EXISTS (FROM tensors) AND (
        start_ns < (SELECT max(start_ns) FROM spans WHERE name = '{Mark.NAMED}')
        OR start_ns > (SELECT max(start_ns) FROM spans WHERE name = '{Mark.UNNAMED}')
    )
"""
QUERY = """
SELECT * EXCLUDE (position) FROM (
    SELECT *, 0 AS position, true AS is_earlier, (SELECT min(start_ns) FROM memory) - origin_ns() AS time_ns
    FROM tensors WHERE EXISTS (FROM memory)
    UNION ALL BY NAME
    SELECT m.position, m.device, m.address, m.bytes, false AS is_earlier, m.start_ns - origin_ns() AS time_ns,
        allocated_bytes, reserved_bytes, o.name AS operator, modules, backward, recomputed, location, model_location,
        coalesce(m.start_ns < u.end_ns, false) AND NOT backward AND modules IS NULL AS in_optimizer
    FROM memory m JOIN call_sites s USING (position) LEFT JOIN spans o ON o.position = s.maker
        ASOF LEFT JOIN (FROM spans WHERE name LIKE 'Optimizer.step#%') u
            ON u.pid = m.pid AND u.tid = m.tid AND u.start_ns <= m.start_ns
) ORDER BY device, NOT is_earlier, time_ns, position
"""
Tensor = tuple[int, int, int, str, str | None, str | None]  # a device, address, size, kind, module's path and its class


def prepare(connection: Connection, tensors: list[Tensor]) -> None:
    """Make the table `tensors`, and leave in `memory` only the events that count."""
    rows = [(*each[:4], json.dumps([each[4:]]) if each[4] else None) for each in tensors]
    connection.register(
        "tensors", pa.Table.from_pylist([dict(zip(_TENSORS.names, row, strict=True)) for row in rows], _TENSORS)
    )
    connection.execute(_DROP_OTHERS)
