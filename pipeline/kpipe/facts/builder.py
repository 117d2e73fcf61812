"""The builder through which every source writes its facts.

A source translates its format's records and nothing more. The builder numbers GPUs, processes and kernels, joins each
activity to the API call that asked for it, and keeps the activities in order, so all formats do those alike.
"""

import re
from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from kpipe.core import database, kernel_names, memory
from kpipe.core.arrays import EARLIEST_NS, Array
from kpipe.core.errors import KpipeError
from kpipe.core.findings import finding
from kpipe.core.parquet import fast_writer
from kpipe.facts import timestamps
from kpipe.facts.model import Facts, GpuInfo, Process
from kpipe.facts.origins import Origins
from kpipe.facts.schema import SYNCHRONISING_CALLS, TABLES, ActivityKind

Columns = Mapping[str, Any]  # equally long NumPy or Arrow arrays by column name; a column left out is NULL

# Calls that never put work on the GPU. They are most of a trace's calls, and no activity needs to find them.
_ASKS_FOR_NO_WORK = re.compile(
    r"Get|Query|IsCapturing|Peek|Event(?!Sync)|Set(Device|Attribute|Current)|Occupancy|CallConfig"
)
# A blocking copy waits for its stream just as a synchronisation does.
_BLOCKS_ITS_THREAD = re.compile(f"{SYNCHRONISING_CALLS}|Memcpy(?!.*Async)")
LONGEST_KERNEL_NAME = 200_000
_ROW_GROUP_ROWS = 1 << 17
_ACTIVITIES = TABLES["activities"].arrow
# A column that cannot be NULL is quicker to write.
_CALLS = pa.schema(field.with_nullable(field.name == "correlation_id") for field in TABLES["api_calls"].arrow)
_CALLS = _CALLS.set(
    _CALLS.get_field_index("name"), _CALLS.field("name").with_type(pa.dictionary(pa.int32(), pa.string()))
)


def _as_table(columns: Columns, schema: pa.Schema) -> pa.Table:
    """Give columns the schema's order and types. A name that the schema lacks is an error."""
    if unknown := columns.keys() - set(schema.names):
        raise KeyError(f"no fact table has the columns {sorted(unknown)}")
    length = len(next(iter(columns.values())))
    arrays = [columns[field.name] if field.name in columns else pa.nulls(length, field.type) for field in schema]
    return pa.table(arrays, names=schema.names).cast(schema)


def _by_start(tables: Iterable[pa.Table]) -> pa.Table:
    """Sort activities by start, a column at a time so that there are never two copies of them all."""
    columns = pa.concat_tables([_ACTIVITIES.empty_table(), *tables]).columns
    order = np.argsort(columns[_ACTIVITIES.names.index("start_ns")].to_numpy(), kind="stable")
    return pa.table([columns.pop(0).take(order) for _ in _ACTIVITIES], schema=_ACTIVITIES)


@cache
def _matches(pattern: re.Pattern[str], name: str) -> bool:
    return bool(pattern.search(name))


def _named(names: pa.DictionaryArray, pattern: re.Pattern[str]) -> Array:
    """Say for each call whether its name matches the pattern."""
    matches = np.array([_matches(pattern, name) for name in names.dictionary.to_pylist()], bool)
    return np.asarray(matches[names.indices.to_numpy()])


class FactsBuilder:
    """Collects the facts of one input in a new folder. What is not tabular is set on `facts` directly."""

    def __init__(self, folder: Path, label: str, memory_limit: str | None = None) -> None:
        folder.mkdir()
        self.facts = Facts(folder, label=label)
        self.memory_limit = memory_limit
        self.graph_nodes = Origins()  # where each node of a CUDA graph was captured
        self.working_processes: dict[int, None] = {}  # those with GPU activities, in order of appearance
        self.call_names: set[str] = set()
        self.has_kernels = False
        self.last_ns = 0  # the latest end of an activity or of a wait
        self._calls = Origins()
        self._gpus: dict[Hashable, int] = {}
        self._processes: dict[Hashable, int] = {}
        self._kernels: dict[int, dict[str, object]] = {}
        self.impossible_activities = 0  # left out for their times

    def gpu(self, key: Hashable, info: GpuInfo) -> int:
        """Return the index of the GPU that the format knows as `key`. The first time, `info` describes it."""
        if key not in self._gpus:
            self._gpus[key] = len(self.facts.gpus)
            self.facts.gpus.append(info)
        return self._gpus[key]

    def process(self, key: Hashable, pid: int | None) -> int:
        """Return the index of the process that the format knows as `key`."""
        if key not in self._processes:
            self._processes[key] = len(self.facts.processes)
            self.facts.processes.append(Process(pid))
        return self._processes[key]

    def kernel(self, name: str, mangled_name: str | None = None, short_name: str | None = None) -> int:
        """Return a kernel's id. `name` may be mangled or not, and the other spellings are derived where not given."""
        if len(name) > LONGEST_KERNEL_NAME:
            raise KpipeError(f"a kernel's name has {len(name):,} characters, and the limit is {LONGEST_KERNEL_NAME:,}")
        if mangled_name is None and kernel_names.is_mangled(name):
            mangled_name = name
        kernel_id = kernel_names.kernel_id(mangled_name or kernel_names.plain(name))
        if kernel_id not in self._kernels:
            name = kernel_names.demangle(name)
            short_name = short_name or kernel_names.split(name)[0]
            self._kernels[kernel_id] = {"name": name, "short_name": short_name, "mangled_name": mangled_name}
        return kernel_id

    def report(self, name: str, **values: Any) -> None:
        """Add a finding about this input. Its words may use {input} for the file's name."""
        self.facts.findings.append(finding(name, input=self.facts.label, **values))

    def write_columns(self, table: str, columns: Columns) -> None:
        """Store a whole table, given column by column."""
        self._write(table, _as_table(columns, TABLES[table].arrow))

    def write_rows(self, table: str, rows: Sequence[Mapping[str, object]]) -> None:
        """Store a whole table, given row by row. A column that a row leaves out is NULL."""
        self._write(table, pa.Table.from_pylist(rows, schema=TABLES[table].arrow))

    def write_arrow(self, table: str, rows: pa.Table) -> None:
        """Store a whole table, given as Arrow."""
        self.write_columns(table, dict(zip(rows.column_names, rows.columns, strict=True)))

    def write_batches(self, table: str, batches: Iterable[Columns]) -> None:
        """Store a table that may be too large to hold at once."""
        with self.facts.path(table).open("wb") as out, pq.ParquetWriter(out, TABLES[table].arrow) as writer:
            for columns in batches:
                writer.write_table(_as_table(columns, TABLES[table].arrow))

    def _write(self, table: str, rows: pa.Table) -> None:
        with self.facts.path(table).open("wb") as out:
            pq.write_table(rows, out)

    def write_calls(self, batches: Iterable[Columns]) -> None:
        """Store the API calls, in any order. Do this before the activities, which are joined to them."""
        waits = [TABLES["waits"].arrow.empty_table()]
        with fast_writer(self.facts.path("api_calls"), _CALLS) as writer:
            for columns in batches:
                calls = _as_table(columns, _CALLS)
                writer.write_table(calls)
                names = calls["name"].combine_chunks()
                self.call_names.update(names.dictionary.to_pylist())
                blocking = calls.select(waits[0].column_names).filter(_named(names, _BLOCKS_ITS_THREAD))
                waits.append(blocking.cast(waits[0].schema))
                self._index_calls(calls, ~_named(names, _ASKS_FOR_NO_WORK))
        all_waits = pa.concat_tables(waits)
        self._write("waits", all_waits)
        self.last_ns = max(self.last_ns, int(all_waits["end_ns"].to_numpy().max(initial=0)))
        memory.release()

    def _index_calls(self, calls: pa.Table, wanted: Array) -> None:
        calls = calls.select(["process", "correlation_id", "tid", "start_ns", "end_ns"]).filter(wanted).drop_null()
        self._calls.add(*(column.to_numpy() for column in calls.columns))

    def write_activities(self, largest: Iterable[Columns], others: Iterable[Columns] = ()) -> None:
        """Store the activities in order of start.

        `largest` is streamed to disk, with `others` held in memory and merged in. That is quickest when `largest` comes
        nearly in order, as a trace's kernels do. If it does not, the file is sorted afterwards.
        """
        waiting = _by_start(map(self._joined, others))
        memory.release()
        waiting_starts, merged = waiting["start_ns"].to_numpy(), 0
        reached_ns, in_order = EARLIEST_NS, True
        with fast_writer(self.facts.path("activities"), _ACTIVITIES) as writer:
            for batch in filter(len, map(self._joined, largest)):
                starts = batch["start_ns"].to_numpy()
                in_order = in_order and starts.min() >= reached_ns
                reached_ns = max(reached_ns, starts.max())
                due = int(np.searchsorted(waiting_starts, reached_ns))
                together = pa.concat_tables([waiting[merged:due], batch]).combine_chunks()
                writer.write_table(together.take(np.argsort(together["start_ns"].to_numpy(), kind="stable")))
                merged = due
            writer.write_table(waiting[merged:], row_group_size=_ROW_GROUP_ROWS)
        self._calls = Origins()
        memory.release()
        if not in_order:
            self._sort_activities()

    def _joined(self, columns: Columns) -> pa.Table:
        """Add to each activity its call and its graph node's capture, and leave out those with impossible times."""
        table = _as_table(columns, _ACTIVITIES).combine_chunks()
        given = {name: table[name].combine_chunks() for name in table.column_names}
        process = given["process"]
        given["tid"], given["call_ns"], given["call_end_ns"] = self._calls.find(process, given["correlation_id"])
        if given["graph_node_id"].null_count < len(table):
            given["capture_tid"], given["capture_ns"], _ = self.graph_nodes.find(process, given["graph_node_id"])
        table = _as_table(given, _ACTIVITIES)
        is_possible = timestamps.are_possible(table)
        self.impossible_activities += len(table) - int(is_possible.sum())
        self.working_processes |= dict.fromkeys(process.unique().to_pylist())
        self.has_kernels |= bool((given["kind"].to_numpy() != ActivityKind.TRANSFER).any())
        table = table if is_possible.all() else table.filter(is_possible)
        self.last_ns = max(self.last_ns, int(table["end_ns"].to_numpy().max(initial=0)))
        return table

    def _sort_activities(self) -> None:
        target = self.facts.path("activities")
        unsorted = target.replace(self.facts.path("unsorted"))
        with database.connect(self.facts.folder / "spill", self.memory_limit) as connection:
            ordered = f"FROM {database.parquet(unsorted)} ORDER BY start_ns, end_ns, process, stream"
            connection.execute(f"COPY ({ordered}) TO {database.path_literal(target)} (FORMAT parquet)")
        unsorted.unlink()

    def finish(self) -> Facts:
        """Store what is left, and return the finished facts."""
        if self._kernels:
            self.write_rows("names", [{"kernel_id": key} | names for key, names in self._kernels.items()])
        if self.impossible_activities:
            self.report("bad_timestamps", activities=self.impossible_activities)
        self.facts.save()
        return self.facts
