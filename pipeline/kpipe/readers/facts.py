"""What a reader leaves for one input: a folder of Parquet files in a fixed schema, and facts.json."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

import pyarrow as pa
import pyarrow.parquet as pq

from kpipe.errors import Finding

# Raise this when a reader's output changes: inputs that are still there are then read again.
VERSION = 1

KERNEL, TRANSFER, GRAPH = range(3)

_I32, _I64, _TEXT, _REAL, _FLAG = pa.int32(), pa.int64(), pa.string(), pa.float64(), pa.bool_()
SHAPE_COLUMNS = [f"{part}_{axis}" for part in ("grid", "block") for axis in "xyz"]
_SHAPE = dict.fromkeys(SHAPE_COLUMNS, _I32)

# `process` and `card` index the lists in Facts. Times are ns since the trace's start.
SCHEMAS = {
    name: pa.schema(columns)
    for name, columns in {
        # In order of start. `call_*` is the API call; `capture_*` is when a graph's node was recorded.
        "activities": {
            "kind": pa.int8(), "process": _I32, "card": _I32, "stream": _I64, "start_ns": _I64, "end_ns": _I64,
            "tid": _I32, "call_ns": _I64, "call_end_ns": _I64, "in_graph": _FLAG, "capture_tid": _I32,
            "capture_ns": _I64, "kernel_id": _I64, **_SHAPE, "transfer": _TEXT, "bytes": _I64, "pageable": _FLAG,
        },
        "waits": {"process": _I32, "tid": _I32, "start_ns": _I64, "end_ns": _I64},
        "ranges": {
            "process": _I32, "tid": _I32, "kind": _TEXT, "domain": _TEXT, "name": _TEXT, "start_ns": _I64,
            "end_ns": _I64,
        },
        # What kpipe.annotate said of the range that was open on that thread.
        "marks": {"process": _I32, "tid": _I32, "time_ns": _I64, "key": _TEXT, "value": _REAL},
        "names": {"kernel_id": _I64, "name": _TEXT, "short_name": _TEXT, "mangled_name": _TEXT},
        "kernel_sums": {
            "kernel_id": _I64, "launches": _I64, "total_ns": _I64, "median_ns": _REAL, "min_ns": _I64,
            "max_ns": _I64, "stddev_ns": _REAL,
        },
        # In the order ncu measured them. `profile` is that position.
        "profiles": {"pid": _I64, "card": _I32, "kernel_id": _I64, **_SHAPE},
        "counters": {"profile": _I32, "metric": _TEXT, "value": _REAL, "unit": _TEXT},
        # In the order they were logged, on the clock that Facts.power_clock names.
        "power": {"card": _I32, "time_ns": _I64, "signal": _TEXT, "value": _REAL},
        "benchmarks": {
            "card": _I32, "rank": _I32, **dict.fromkeys(["operator", "dtype", "shape", "status", "error"], _TEXT),
            **dict.fromkeys(["requested_limit_w", "power_limit_w", "flops", "bytes", "latency_ns", "clock_hz"], _REAL),
            **dict.fromkeys(["power_w", "energy_j", "energy_low_j", "energy_high_j"], _REAL),
            "power_capped": _FLAG, "graphed": _FLAG,
        },
    }.items()
}  # fmt: skip


@dataclass
class Card:
    """A card as one input knows it. Anything may be missing."""

    name: str | None = None
    chip: str | None = None
    uuid: str | None = None
    bus: str | None = None
    index: int | None = None  # as nvidia-smi numbers it
    ordinal: int | None = None  # as CUDA numbers it
    compute_capability: str | None = None
    sm_count: int | None = None
    max_clock_hz: float | None = None
    dram_bytes_per_s: float | None = None
    l2_bytes: int | None = None


@dataclass
class Process:
    pid: int | None
    rank: int | None = None
    autograd_tids: list[int] = field(default_factory=list)


@dataclass
class Facts:
    folder: Path
    kind: Literal["trace", "summary", "counters", "power", "benchmarks"] = "trace"
    label: str = ""  # the input's file name, for messages
    version: int = VERSION
    tool_version: str | None = None
    host: str | None = None
    epoch_ns: int | None = None  # the wall clock when the trace started
    utc_offset_s: int | None = None
    recorded_ns: int | None = None  # how long the trace recorded
    # unix: since 1970. local: the same in an unstated zone. day: local, on an unstated date.
    # trace: since the trace's start. log: since the first row.
    power_clock: Literal["unix", "local", "day", "trace", "log"] = "unix"
    cards: list[Card] = field(default_factory=list)
    processes: list[Process] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)

    def path(self, table: str) -> Path:
        return self.folder / f"{table}.parquet"

    def rows(self, table: str) -> int:
        if not self.path(table).exists():
            return 0
        with self.path(table).open("rb") as file:  # Arrow takes only UTF-8 paths
            return int(pq.read_metadata(file).num_rows)

    def write(self, table: str, rows: list[dict[str, Any]] | dict[str, Any]) -> None:
        """Store rows, or whole columns. Columns left out of a row are NULL."""
        build = pa.Table.from_pylist if isinstance(rows, list) else pa.Table.from_pydict
        with self.path(table).open("wb") as out:
            pq.write_table(build(rows, schema=SCHEMAS[table]), out)

    def save(self) -> None:
        described = {key: value for key, value in asdict(self).items() if key != "folder"}
        (self.folder / "facts.json").write_text(json.dumps(described, indent=1))

    @classmethod
    def load(cls, folder: Path) -> "Facts":
        stored = json.loads((folder / "facts.json").read_text())
        for key, kind in ("cards", Card), ("processes", Process), ("findings", Finding):
            stored[key] = [kind(**item) for item in stored[key]]
        return cls(folder, **stored)


@contextmanager
def fast_writer(path: Path, schema: pa.Schema, statistics: Sequence[str] = ()) -> Iterator[pq.ParquetWriter]:
    """For a table with a row for each activity. Dictionaries and most statistics take longer to make than they save."""
    options = {"use_dictionary": False, "write_statistics": list(statistics), "write_batch_size": 1 << 14}
    with path.open("wb") as out, pq.ParquetWriter(out, schema, compression="lz4", **options) as writer:
        yield writer


def card_uuid(text: str | None) -> str | None:
    """NVML's spelling. nsys leaves the prefix off, and writes zeros where it does not know."""
    bare = (text or "").strip().lower().removeprefix("gpu-")
    return f"GPU-{bare}" if bare.strip("0-") and bare[0] in "0123456789abcdef" else None


def bus_address(text: str | None) -> str | None:
    """A PCI address with a four-digit domain; nvidia-smi writes eight."""
    return text.strip().lower()[-12:] if text and ":" in text else None
