"""Reads a snapshot. Its history may begin late, and what came before then follows from the blocks at its end."""

import re
import subprocess
import sys
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from kpipe.core.errors import KpipeError
from kpipe.facts.builder import FactsBuilder
from kpipe.facts.memory import MemoryLog, OutOfMemory
from kpipe.facts.model import GpuInfo
from kpipe.sources.snapshot import stacks, unpickle
from kpipe.sources.source import InputFile, Source

MOST_BYTES = 2 << 30
_LEAST_S, _BYTES_PER_S = 20, 1 << 20
_GRAIN = 512  # the allocator rounds each size up to this
_SEGMENTS = {"segment_alloc": 1, "segment_map": 1, "segment_free": -1, "segment_unmap": -1}
_COLUMNS = "address", "bytes", "time_ns", "reserved_bytes", "is_earlier", "stack"


@dataclass
class _Device:
    number: int
    reserved: int
    blocks: list[tuple[int, int, int]]  # an address, a size and a stack
    events: list[tuple[str, int, int, int, int]]  # an action, an address, a size, a time in µs and a stack
    is_expandable: bool = False


@dataclass
class _Snapshot:
    frames: list[stacks.Frame]
    stacks: list[list[int]]
    devices: list[_Device] = field(default_factory=list)


def _load(file: InputFile) -> _Snapshot:
    size, plain = file.path.stat().st_size, file.scratch / "snapshot.json"
    if size > MOST_BYTES:
        raise KpipeError(f"it is a pickle of more than {MOST_BYTES >> 30} GiB, the limit for a memory snapshot")
    command = [sys.executable, "-I", "-S", str(Path(unpickle.__file__)), str(file.path), str(plain)]
    try:
        result = subprocess.run(command, capture_output=True, text=True, timeout=_LEAST_S + size / _BYTES_PER_S)
    except subprocess.TimeoutExpired as error:
        raise KpipeError(
            f"this pickle is not loaded after {error.timeout:.0f} s, so it is no memory snapshot"
        ) from error
    if result.returncode:
        raise KpipeError(result.stderr.strip().rpartition("\n")[2] or "this pickle is damaged")
    return msgspec.json.decode(plain.read_bytes(), type=_Snapshot)


def _rounded(size: int) -> int:
    return -(-size // _GRAIN) * _GRAIN


def _rows(device: _Device, origin_us: int) -> list[tuple[int, ...]]:
    """Return a device's blocks from before the history, and then its events."""
    reserved = device.reserved - sum(_SEGMENTS.get(event[0], 0) * event[2] for event in device.events)
    first_reserved, rows, seen = reserved, [], set()
    for action, address, size, time_us, stack in device.events:
        reserved += _SEGMENTS.get(action, 0) * size
        if action in ("alloc", "free_requested", "free"):
            seen.add(address)
            change = _rounded(size) if action == "alloc" else -_rounded(size)
            rows.append((address, change, 1000 * max(0, time_us - origin_us), reserved, False, stack))
    earlier = [
        (address, _rounded(size), 0, first_reserved, True, stack)
        for address, size, stack in device.blocks
        if address not in seen
    ]
    return [*earlier, *rows]


def _log(device: _Device, snapshot: _Snapshot, described: list[dict[str, Any]]) -> MemoryLog:
    """The allocator gives all its free segments back when it fails, and then tries again."""
    log, is_retrying = MemoryLog(device.number, has_expandable_segments=device.is_expandable), False
    for action, _, size, _, stack in device.events:
        if action in ("segment_free", "segment_unmap"):
            is_retrying = all(snapshot.frames[each][2] != "empty_cache" for each in snapshot.stacks[stack][:2])
        elif action == "alloc":
            log.retries, is_retrying, log.out_of_memory = (log.retries or 0) + is_retrying, False, None
        elif action == "oom":
            site = described[stack]
            log.out_of_memory = OutOfMemory(size, location=site["location"], model_location=site["model_location"])
    return log


def _read(file: InputFile, builder: FactsBuilder) -> None:
    snapshot = _load(file)
    devices = [each for each in snapshot.devices if each.blocks or each.events]
    if not devices:
        raise KpipeError("this memory snapshot has no allocation. Take it while the program has tensors on a GPU.")
    has_stacks = any(snapshot.stacks[event[4]] for each in devices for event in each.events)
    described = [stacks.describe([snapshot.frames[n] for n in each], has_stacks) for each in snapshot.stacks]
    origin_us = min((each.events[0][3] for each in devices if each.events), default=0)
    try:
        tables = []
        for device in devices:
            columns = dict(
                zip(_COLUMNS, np.array(_rows(device, origin_us), np.int64).reshape(-1, len(_COLUMNS)).T, strict=True)
            )
            sites = pa.Table.from_pylist(described).take(columns.pop("stack"))
            columns |= {"device": np.full(len(sites), device.number), "is_earlier": columns["is_earlier"] > 0}
            tables.append(columns | dict(zip(sites.column_names, sites.columns, strict=True)))
            builder.gpu(device.number, GpuInfo(ordinal=device.number))
        builder.write_batches("memory_events", tables)
    except (OverflowError, pa.ArrowException) as error:
        raise KpipeError(f"this memory snapshot holds a number that cannot be right ({error})") from error
    facts = builder.facts
    facts.kind, facts.epoch_ns = "memory", 1000 * origin_us or None
    facts.memory = asdict(_log(max(devices, key=lambda each: each.reserved), snapshot, described))


SOURCE = Source("PyTorch's memory snapshots", lambda file: bool(re.match(rb"\x80[\x02-\x05]", file.head)), _read)
