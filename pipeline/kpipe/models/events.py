"""Hands the activities, with all that the models found out about each, over to SQL."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa

from kpipe import database, memory
from kpipe.models.per_activity import to_arrow
from kpipe.models.workspace import Array, Workspace, model
from kpipe.readers.facts import fast_writer

_FILTERED_BY = ["kind", "selected", "overlapped", "graph_range_id"]
_SQL_TYPES = {"b1": "BOOLEAN", "i1": "TINYINT", "i4": "INTEGER", "i8": "BIGINT", "f4": "FLOAT", "f8": "DOUBLE"}


def _write(batches: Iterator[pa.RecordBatch], folder: Path) -> None:
    def write(number: int, batch: pa.RecordBatch) -> None:
        schema = pa.schema(field.with_nullable(batch[field.name].null_count > 0) for field in batch.schema)
        with fast_writer(folder / f"events{number:06}.parquet", schema, _FILTERED_BY) as writer:
            writer.write(pa.record_batch(batch.columns, schema=schema))

    with ThreadPoolExecutor(2) as pool:
        writing = []
        for number, batch in enumerate(batches):
            writing.append(pool.submit(write, number, batch))
            if len(writing) > 2:
                writing.pop(0).result()
        for future in writing:
            future.result()
    memory.release()


def _constant(name: str, values: Array) -> str | None:
    """SQL for the value, if there is only one."""
    if not len(values) or not (np.isnan(values).all() if np.isnan(values[0]) else values.min() == values.max()):
        return None
    value = to_arrow(name, values[:1])[0].as_py()
    return f"{'NULL' if value is None else repr(str(value))}::{_SQL_TYPES[values.dtype.str[1:]]}"


@model(needs="_attribution _occupancy _matches _work _joules _collectives", makes="_found")
def hand_over(space: Workspace) -> None:
    """Through files: a table of DuckDB's takes three times as long to fill, and all of its memory.

    A column with one value, such as the card in most traces, becomes a literal, which queries then fold away.
    """
    each = space.each
    constants = {name: _constant(name, each[name]) for name in ["gpu", "process", *sorted(each.stored)]}
    varying = [name for name, sql in constants.items() if sql is None]
    _write(each.drain("* EXCLUDE (gpu, process, in_graph, capture_tid, capture_ns)", varying), each.scratch)
    literals = "".join(f', {sql} AS "{name}"' for name, sql in constants.items() if sql)
    files = database.parquet(each.scratch / "events*.parquet")
    space.connection.execute(f"CREATE VIEW _found AS SELECT *{literals} FROM {files}")
