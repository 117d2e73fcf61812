"""The facts of one input: a folder of Parquet tables, and facts.json for what is not tabular."""

import json
import zlib
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

import pyarrow.parquet as pq

from kpipe.core.findings import Finding
from kpipe.facts import upgrade
from kpipe.facts.schema import VERSION

InputKind = Literal["trace", "summary", "counters", "power", "benchmarks", "replay", "program", "memory"]
# The clock of an input's power readings:
#   unix   nanoseconds since 1970
#   local  the same, in a time zone that the input does not state
#   day    a local time of day, on a date that the input does not state
#   trace  since the start of the trace that holds them
#   log    since the first reading
PowerClock = Literal["unix", "local", "day", "trace", "log"]
DESCRIPTION = "facts.json"


def _checksum(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            checksum = zlib.crc32(block, checksum)
    return checksum


def _description(folder: Path) -> dict[str, Any]:
    return upgrade.description(json.loads((folder / DESCRIPTION).read_text()))


@dataclass
class GpuInfo:
    """A GPU as one input knows it. Anything may be missing."""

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
    """A process in a trace."""

    pid: int | None
    rank: int | None = None
    autograd_tids: list[int] = field(default_factory=list)  # the threads on which PyTorch runs backward passes
    has_loader: bool = False  # whether other threads or processes prepare its input


@dataclass
class Facts:
    """What is known of one input, and where its tables are."""

    folder: Path
    kind: InputKind = "trace"
    label: str = ""  # the input's file name, for messages
    version: int = VERSION
    tool_version: str | None = None
    host: str | None = None
    epoch_ns: int | None = None  # the wall clock when the trace started
    utc_offset_s: int | None = None
    recorded_ns: int | None = None  # how long the trace recorded
    power_clock: PowerClock = "unix"
    is_frameworks: bool = False  # whether PyTorch's or JAX's own profiler made the trace
    operator_pass: dict[str, float] | None = None  # if a later pass or the hook made it: what that measured
    memory: dict[str, Any] | None = None  # a MemoryLog of facts/memory.py
    job_size: int | None = None  # how many ranks the traced job had
    visible_gpus: int | None = None  # how many GPUs the traced process could see
    gpus: list[GpuInfo] = field(default_factory=list)
    processes: list[Process] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._counts: dict[str, int] = {}

    def path(self, table: str) -> Path:
        """Return the file of one of the tables in facts/schema.py. It exists only if the input can fill the table."""
        return self.folder / f"{table}.parquet"

    def count(self, table: str) -> int:
        """Return the number of rows in a table."""
        if not self.path(table).exists():
            return 0
        if table not in self._counts:
            with self.path(table).open("rb") as file:  # Arrow itself opens only paths that are UTF-8
                self._counts[table] = int(pq.read_metadata(file).num_rows)
        return self._counts[table]

    def save(self) -> None:
        """Write facts.json."""
        described = asdict(self)
        del described["folder"]
        described["checksums"] = {path.name: _checksum(path) for path in sorted(self.folder.glob("*.parquet"))}
        (self.folder / DESCRIPTION).write_text(json.dumps(described, indent=1))

    @classmethod
    def damaged_file(cls, folder: Path) -> Path | None:
        """Return a file of these facts that is missing or not as it was written, or None if all are whole."""
        path = folder / DESCRIPTION
        try:
            cls.load(folder)
            checksums = _description(folder)["checksums"]
            for path in {*folder.glob("*.parquet"), *(folder / name for name in checksums)}:
                with path.open("rb") as file:
                    pq.read_metadata(file)
                if path.name in checksums and _checksum(path) != checksums[path.name]:
                    return path
        except (OSError, ValueError, KeyError, TypeError):
            return path
        return None

    @classmethod
    def load(cls, folder: Path) -> "Facts":
        """Read the facts that any release stored in this folder."""
        stored = _description(folder)
        del stored["checksums"]
        stored["gpus"] = [GpuInfo(**gpu) for gpu in stored["gpus"]]
        stored["processes"] = [Process(**process) for process in stored["processes"]]
        stored["findings"] = [Finding(**finding) for finding in stored["findings"]]
        return cls(folder, **stored)


def gpu_uuid(text: str | None) -> str | None:
    """Return a UUID as NVML spells it. nsys leaves the prefix off, and writes zeros where it does not know."""
    bare = (text or "").strip().lower().removeprefix("gpu-")
    is_known = bare.strip("0-") and bare[0] in "0123456789abcdef"
    return f"GPU-{bare}" if is_known else None


def bus_address(text: str | None) -> str | None:
    """Return a PCI address with a domain of four digits. nvidia-smi writes eight."""
    if not text or ":" not in text:
        return None
    return text.strip().lower()[-len("0000:00:00.0") :]
