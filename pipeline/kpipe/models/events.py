"""Hands the activities, with all that the models found out about each, over to SQL."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pyarrow as pa

from kpipe import database
from kpipe.models.workspace import Workspace, model
from kpipe.readers.facts import fast_writer

_FILTERED_BY = ["kind", "selected", "overlapped", "graph_range_id"]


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
    pa.default_memory_pool().release_unused()


@model(needs="_attribution _occupancy _matches _joules _collectives", makes="_found")
def hand_over(space: Workspace) -> None:
    """Through files: a table of DuckDB's takes three times as long to fill, and all of its memory."""
    _write(space.each.drain("* EXCLUDE (in_graph, capture_tid, capture_ns)"), space.each.scratch)
    space.connection.execute(f"CREATE VIEW _found AS FROM {database.parquet(space.each.scratch / 'events*.parquet')}")
