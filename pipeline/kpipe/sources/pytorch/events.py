"""Sorts a trace's events into tables of DuckDB, which spills them to disk where they are many."""

import re
import zlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

import pyarrow as pa

from kpipe.core import dtypes
from kpipe.core.database import Connection
from kpipe.facts.builder import FactsBuilder
from kpipe.facts.schema import SHAPE_COLUMNS, ActivityKind
from kpipe.sources.pytorch.document import Arguments, Event
from kpipe.sources.pytorch.frames import annotation_kind, frame_kind

_I64, _TEXT = pa.int64(), pa.string()
_PLACE = {"position": _I64, "pid": _I64, "tid": _I64, "start_ns": _I64, "end_ns": _I64}
_MESSAGE = {"collective": _TEXT, "message_bytes": _I64, "group_size": _I64}
TABLES = {
    # Host code. `kind` is operator, annotation, module, frame (the user's code), library (a package's) or mark.
    "spans": _PLACE | {"kind": _TEXT, "name": _TEXT, "arguments": _TEXT, "sequence": _I64} | _MESSAGE,
    "calls": _PLACE | {"name": _TEXT, "correlation_id": _I64},
    # The two ends of the arrows from a forward operator to its backward.
    "flows": _PLACE | {"id": _TEXT, "is_forward": pa.bool_()},
    "memory": _PLACE | dict.fromkeys(["device", "address", "bytes", "allocated_bytes", "reserved_bytes"], _I64),
    "waits": dict.fromkeys(["correlation_id", "device", "stream", "event_stream", "record_correlation_id"], _I64),
    # `track` stands for the pid under which a GPU is drawn. It tells the GPUs of merged traces apart.
    "work": dict.fromkeys(
        ["position", "track", "device", "stream", "start_ns", "end_ns", "correlation_id", "kind"], _I64
    )
    | dict.fromkeys(["kernel_id", *SHAPE_COLUMNS, "registers_per_thread", "shared_bytes", "bytes"], _I64)
    | {"transfer": _TEXT, "pageable": pa.bool_(), "scope": _TEXT}
    | _MESSAGE,
}
_DIRECTIONS = {
    "htod": "host_to_device", "dtoh": "device_to_host", "dtod": "device_to_device", "htoh": "host_to_host",
    "ptop": "peer_to_peer", "htoa": "host_to_array", "atoh": "array_to_host", "atoa": "array_to_array",
    "atod": "array_to_device", "dtoa": "device_to_array",
}  # fmt: skip
_NO_ARGUMENTS = Arguments()
_NO_MESSAGE = (None, None, None)
_LONGEST_ARGUMENTS = 1 << 16  # bytes of JSON; a longer list of shapes is left out


@cache
def _number(identifier: int | str) -> int:
    """Return a process, thread or stream as a number. Some traces write "5555" or "stream 7"."""
    found = re.search(r"-?\d+$", str(identifier))
    return (int(found[0]) if found else zlib.crc32(str(identifier).encode())) % 2**31


@cache
def _direction(name: str) -> str:
    """Return the direction of a copy such as "Memcpy HtoD (Pageable -> Device)", "CopyHostToDevice" or "MemcpyH2D"."""
    short = name.lower().replace("host", "h").replace("device", "d").replace("2", "to")
    return next((direction for key, direction in _DIRECTIONS.items() if key in short), "copy")


def _message(args: Arguments) -> tuple[str | None, int | None, int | None]:
    if args.collective is None:
        return _NO_MESSAGE
    dtype = dtypes.torch_dtype(str(args.dtype))
    size = round(dtypes.width(dtype) * max(args.in_elements, args.out_elements)) if dtype else None
    return args.collective, size, args.group_size


def _operator_arguments(args: Arguments) -> str | None:
    """Return the parallel lists that describe an operator's inputs, as the JSON that the facts keep."""
    dims = args.dims or args.old_dims
    if not dims or not args.types or len(dims) > _LONGEST_ARGUMENTS:
        return None
    return (b"[%b,%b,%b,%b]" % (dims, args.types, args.strides or b"[]", args.values or b"[]")).decode(errors="replace")


def _detail(details: str, key: str) -> list[int]:
    """Return the numbers after a key in JAX's text, such as "regs:16 grid:4,1,1"."""
    found = re.search(rf"\b{key}:([\d,]*\d)", details)
    return [int(number) for number in found[1].split(",")] if found else []


def _triple(sizes: list[int] | None) -> Sequence[int | None]:
    return [*sizes, 1, 1][:3] if sizes else [None, None, None]


class Loader:
    """Takes a trace's events a batch at a time. Times stay as the trace has them, but in nanoseconds."""

    def __init__(self, connection: Connection, builder: FactsBuilder) -> None:
        self._connection, self._kernel_id = connection, cache(builder.kernel)
        self._position = 0
        self._rows: dict[str, list[tuple[Any, ...]]] = defaultdict(list)
        self._jax_gpus: dict[int | str, int] = {}  # each GPU's number, by the pid that stands for it
        self._jax_streams: set[tuple[int | str, int | str]] = set()
        self.autograd_threads: set[tuple[int, int]] = set()
        self.ranks: dict[int, int] = {}  # by pid, in a trace that was merged from several
        self.timed_events = 0
        self.recorded: tuple[int, int] | None = None  # when the profiler was on
        self.is_known = False  # whether any event is one that only PyTorch's or JAX's profiler writes
        for name, columns in TABLES.items():
            connection.from_arrow(pa.schema(columns).empty_table()).create(name)

    @property
    def is_jax(self) -> bool:
        """Whether JAX's profiler wrote the events."""
        return bool(self._jax_gpus)

    def add(self, events: Iterable[Event]) -> None:
        """Store a batch."""
        for event in sorted(events, key=lambda event: event.ph != "M"):  # names first: they say what JAX's events are
            self._position += 1
            if event.ph == "M":
                self._add_name(event, str((event.args or _NO_ARGUMENTS).name))
            elif event.ts is not None and (event.ph == "X" or event.cat in ("fwdbwd", "forward_backward")):
                self.timed_events += 1
                start_ns = int(event.ts * 1000)
                self._add_timed(event, event.args or _NO_ARGUMENTS, start_ns, start_ns + round((event.dur or 0) * 1000))
            elif event.name == "[memory]" and event.ts is not None and event.args and event.args.address:
                self._add_memory(event, event.args, int(event.ts * 1000))
        for name, rows in self._rows.items():
            schema = pa.schema(TABLES[name])
            columns = [
                pa.array(column, kind) for column, kind in zip(zip(*rows, strict=True), schema.types, strict=True)
            ]
            self._connection.from_arrow(pa.table(columns, schema=schema)).insert_into(name)
        self._rows.clear()

    def _add_memory(self, event: Event, args: Arguments, time_ns: int) -> None:
        place = self._position, _number(event.pid), _number(event.tid), time_ns, time_ns
        totals = (args.allocated_bytes, args.reserved_bytes) if args.device_type else (None, None)
        self._rows["memory"].append(
            (*place, args.device_id if args.device_type else -1, args.address, args.changed_bytes, *totals)
        )

    def _add_name(self, event: Event, name: str) -> None:
        if event.name == "process_name" and name.lstrip().startswith(("/device:", "/host:")):
            self.is_known = True
            if gpu := re.search(r"/device:GPU:(\d+)", name):
                self._jax_gpus[event.pid] = int(gpu[1])
        elif event.name == "thread_name" and name.startswith("Stream #"):
            self._jax_streams.add((event.pid, event.tid))
        elif event.name == "thread_name" and "pt_autograd" in name:
            self.autograd_threads.add((_number(event.pid), _number(event.tid)))

    def _add_timed(self, event: Event, args: Arguments, start_ns: int, end_ns: int) -> None:
        place = self._position, _number(event.pid), _number(event.tid), start_ns, end_ns
        match event.cat.lower():
            case "python_function":
                if kind := frame_kind(event.name):
                    self._rows["spans"].append((*place, kind, event.name, None, None, *_NO_MESSAGE))
            case "cpu_op" | "operator":
                # Before annotations had a category of their own, only these told them from operators.
                is_annotation = event.name.startswith(("ProfilerStep#", "Optimizer.", "enumerate(DataLoader)#"))
                described = "annotation" if is_annotation else "operator", event.name, _operator_arguments(args)
                self._rows["spans"].append((*place, *described, args.sequence, *_message(args)))
            case "user_annotation":
                self._rows["spans"].append((*place, annotation_kind(event.name), event.name, None, None, *_NO_MESSAGE))
            case "cuda_runtime" | "cuda_driver" | "runtime":
                self._rows["calls"].append((*place, event.name, args.correlation))
                if args.rank is not None:
                    self.ranks[place[1]] = args.rank
            case "fwdbwd" | "forward_backward":
                self._rows["flows"].append((*place, str(event.id), event.ph == "s"))
            case "cuda_sync":
                where = _number(event.pid if args.device is None else args.device), args.stream
                self._rows["waits"].append((args.correlation, *where, args.wait_on_stream, args.wait_on_record))
            case "kernel" | "gpu_memcpy" | "memcpy" | "gpu_memset" | "memset" as category:
                self._add_work(event, args, category.removeprefix("gpu_"), start_ns, end_ns)
            case "trace":
                self.recorded = start_ns, end_ns
            case "":
                self._add_from_jax(event, args, place)
                return
            case _:
                return
        self.is_known = True

    def _add_from_jax(self, event: Event, args: Arguments, place: tuple[int, int, int, int, int]) -> None:
        """Add an event of JAX. A GPU's work is on its streams, and its other threads only repeat that."""
        if event.pid not in self._jax_gpus:
            if args.correlation_id is not None:
                self._rows["calls"].append((*place, event.name, args.correlation_id))
        elif (event.pid, event.tid) in self._jax_streams:
            kernel, moved = args.kernel_details, args.memcpy_details or args.memset_details
            translated = Arguments(
                name=args.name,
                device=self._jax_gpus[event.pid],
                correlation=args.correlation_id,
                grid=_detail(kernel, "grid"),
                block=_detail(kernel, "block"),
                registers=next(iter(_detail(kernel, "regs")), None),
                bytes=next(iter(_detail(moved, "(?:size|num_bytes)")), None),
            )
            transfer = re.match("Memcpy|Memset", event.name)
            self._add_work(event, translated, transfer[0].lower() if transfer else "kernel", *place[3:])

    def _add_work(self, event: Event, args: Arguments, what: str, start_ns: int, end_ns: int) -> None:
        device = _number(event.pid if args.device is None else args.device)
        stream = _number(event.tid if args.stream is None else args.stream)
        common = self._position, zlib.crc32(str(event.pid).encode()), device, stream, start_ns, end_ns, args.correlation
        own: tuple[Any, ...]
        if what == "kernel":
            shape = *_triple(args.grid), *_triple(args.block)
            own = ActivityKind.KERNEL, self._kernel_id(event.name), *shape, args.registers, args.shared_bytes
            own += None, None, None
        else:
            transfer = "memset" if what == "memset" else _direction(args.copy_kind or event.name)
            ends = f"{args.source_kind} -> {args.target_kind}" if args.source_kind else event.name
            is_pageable = "pageable" in ends.lower() if what == "memcpy" and "->" in ends else None
            own = ActivityKind.TRANSFER, *[None] * 9, args.bytes, transfer, is_pageable
        self._rows["work"].append((*common, *own, args.name if isinstance(args.name, str) else None, *_message(args)))
