"""Hands the activities over to SQL, together with every column that the nodes made.

DuckDB reads the arrays where they lie. Where memory is tight they go through Parquet files instead. A column with a
single value, such as the GPU in most traces, becomes a literal, which queries then fold away.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from enum import IntEnum
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from kpipe.core import database, memory
from kpipe.core.parquet import fast_writer
from kpipe.engine.context import Context, to_arrow
from kpipe.engine.declarations import ACTIVITIES, Column, Node
from kpipe.facts.schema import TABLES, ActivityKind, Field

VIEW, _ARRAYS = "_analysed_activities", "_activity_arrays"

GPU = Column("gpu", np.int32, "The GPU, as the run numbers them.", sql="gpu")
PROCESS = Column("process", np.int32, "The process, as the run numbers them.", sql="process")
KIND = Column("kind", np.int8, "What the GPU did.", sql="kind", members=ActivityKind)

_NOT_FOR_SQL = {"graph_node_id", "capture_tid", "capture_ns"}
_WRITER_THREADS = 2
_SQL_TYPES = {
    np.bool_: "BOOLEAN",
    np.int8: "TINYINT",
    np.int32: "INTEGER",
    np.int64: "BIGINT",
    np.float32: "FLOAT",
    np.float64: "DOUBLE",
}


def fact_fields() -> list[Field]:
    """Return the columns of the activities' facts that pass through unchanged."""
    replaced = {GPU.name, PROCESS.name, KIND.name} | _NOT_FOR_SQL
    return [field for field in TABLES["activities"].fields if field.name not in replaced]


def made_columns(nodes: Sequence[Node]) -> list[Column]:
    """Return the columns that are handed over as arrays: the run's numbering, and all that these nodes make."""
    return [KIND, GPU, PROCESS, *(each for node in nodes for each in node.makes if isinstance(each, Column))]


def _literal(context: Context, column: Column) -> str | None:
    """Return SQL for a column's value if all activities have the same, and None otherwise."""
    values = context.column(column)
    if not len(values):
        return None
    is_constant = np.isnan(values).all() if np.isnan(values[0]) else values.min() == values.max()
    if not is_constant:
        return None
    value = to_arrow(column.name, values[:1])[0].as_py()
    return f"{'NULL' if value is None else database.literal(str(value))}::{_SQL_TYPES[column.dtype]}"


def _by_name(number: str, members: type[IntEnum]) -> str:
    """Return SQL that turns a member's number into its name, as an ENUM that sorts as the numbers do."""
    names = {member.value: database.literal(member.name.lower()) for member in sorted(members)}
    enum = f"ENUM({', '.join(names.values())})"
    return f"CASE {number} {' '.join(f'WHEN {value} THEN {name}::{enum}' for value, name in names.items())} END"


def _batches(context: Context, columns: Sequence[Column]) -> Iterator[pa.RecordBatch]:
    select_list = ", ".join(["activity_id", *(field.name for field in fact_fields())])
    for rows, batch in context.all_columns().batches(select_list):
        for column in columns:
            batch = batch.append_column(column.name, to_arrow(column.name, context.column(column, rows)))
        yield batch


def _write_file(path: Path, batch: pa.RecordBatch, filtered_by: Sequence[str]) -> None:
    schema = pa.schema(field.with_nullable(batch[field.name].null_count > 0) for field in batch.schema)
    with fast_writer(path, schema, filtered_by) as writer:
        writer.write(pa.record_batch(batch.columns, schema=schema))


def _write_files(context: Context, columns: Sequence[Column]) -> None:
    # Queries filter by flags and by whether an id is NULL. Statistics let them skip the files that have no such row.
    filtered_by = [column.name for column in columns if column.dtype is np.bool_]
    with ThreadPoolExecutor(_WRITER_THREADS) as pool:
        writing: deque[Future[None]] = deque()
        for number, batch in enumerate(_batches(context, columns)):
            path = context.scratch / f"events{number:06}.parquet"
            writing.append(pool.submit(_write_file, path, batch, filtered_by))
            if len(writing) > _WRITER_THREADS:
                writing.popleft().result()
        for future in writing:
            future.result()


def _hand_over(columns: Sequence[Column], context: Context) -> None:
    literals = {column: _literal(context, column) for column in columns}
    varying, source = [column for column in columns if literals[column] is None], _ARRAYS
    if context.all_columns().is_tight:
        _write_files(context, varying)
        source = database.parquet(context.scratch / "events*.parquet")
    else:
        context.connection.from_arrow(pa.Table.from_batches(_batches(context, varying))).create_view(_ARRAYS)
    context.all_columns().clear()
    memory.release()

    select_list = ["activity_id", *(field.name for field in fact_fields())]
    for column in columns:
        value = literals[column] or column.name
        select_list.append(f"{_by_name(value, column.members) if column.members else value} AS {column.name}")
    create = context.create_table if context.activity_count <= memory.MOST_TO_COPY else context.create_view
    create(VIEW, f"SELECT {', '.join(select_list)} FROM {source}")


def node_for(nodes: Sequence[Node]) -> Node:
    """Return the node that hands over the columns of these nodes. It frees the arrays, so it waits for all readers."""
    columns = made_columns(nodes)
    readers = [node.name for node in nodes if any(isinstance(each, Column) for each in node.reads)]
    return Node(
        "handing over to SQL", partial(_hand_over, columns), [ACTIVITIES, *columns], [VIEW, _ARRAYS], after=readers
    )
