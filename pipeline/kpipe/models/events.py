"""Hands the activities, with all that the models found out about each, over to SQL."""

from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa

from kpipe import database
from kpipe.models.workspace import Workspace, model
from kpipe.readers.facts import fast_writer


@model(needs="_attribution _occupancy _matches _joules _collectives", makes="_found")
def hand_over(space: Workspace) -> None:
    """Through files: a table of DuckDB's takes three times as long to fill, and all of its memory."""

    def write(number: int, batch: pa.RecordBatch) -> None:
        with fast_writer(space.each.scratch / f"events{number:06}.parquet", batch.schema) as writer:
            writer.write(batch)

    with ThreadPoolExecutor(2) as pool:
        writing = []
        for number, batch in enumerate(space.each.drain("* EXCLUDE (in_graph, capture_tid, capture_ns)")):
            writing.append(pool.submit(write, number, batch))
            if len(writing) > 2:
                writing.pop(0).result()
        for future in writing:
            future.result()
    pa.default_memory_pool().release_unused()
    space.connection.execute(f"CREATE VIEW _found AS FROM {database.parquet(space.each.scratch / 'events*.parquet')}")
