"""Decodes a trace's JSON a piece at a time, so that memory does not grow with the file.

Only the keys that are declared here are decoded. Any other, which may hold an environment with secrets, is skipped.
"""

import codecs
import re
from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Raw, Struct, field

from kpipe.core.errors import KpipeError
from kpipe.sources.pytorch.memory import Tensor

PIECE_BYTES = 8 << 20
MOST_EVENT_BYTES = 64 << 20
_CUTS_TRIED = 8
_BETWEEN_OBJECTS = re.compile(rb'\}\s*,\s*(?=\{\s*")')
_OPENING, _CLOSING = b'{"traceEvents":[', b"]}"
# PyTorch writes names as they are, quotes and all. In its own layout the key pid follows each.
_NAME = re.compile(r'("name": ")(.*?)(",\s*"pid":)')
# It also writes a bandwidth or an occupancy of inf or nan as a bare word.
_NOT_FINITE = re.compile(r'(?<!"ts")(?<!"dur")(?<="): ?-?(inf|nan|NaN|Infinity)(?=\s*[,}])')
_UNESCAPED = re.compile(r'(\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})|["\\\x00-\x1f]')


class Arguments(Struct, gc=False):
    """What kpipe reads of an event's `args`."""

    name: Any = None
    correlation: int | None = None
    correlation_id: int | None = None  # JAX's
    device: Any = None
    stream: Any = None
    grid: list[int] | None = None
    block: list[int] | None = None
    registers: int | None = field(name="registers per thread", default=None)
    shared_bytes: int | None = field(name="shared memory", default=None)
    bytes: int | None = None
    copy_kind: str = field(name="copy kind", default="")  # where a copy's name says none of these three
    source_kind: str = field(name="src kind", default="")
    target_kind: str = field(name="dst kind", default="")
    rank: int | None = None  # tools that merge traces add it
    dims: Raw = field(name="Input Dims", default=Raw())
    old_dims: Raw = field(name="Input dims", default=Raw())
    types: Raw = field(name="Input type", default=Raw())
    strides: Raw = field(name="Input Strides", default=Raw())
    values: Raw = field(name="Concrete Inputs", default=Raw())
    sequence: int | None = field(name="Sequence number", default=None)
    collective: str | None = field(name="Collective name", default=None)
    in_elements: int = field(name="In msg nelems", default=0)
    out_elements: int = field(name="Out msg nelems", default=0)
    group_size: int | None = field(name="Group size", default=None)
    dtype: Any = None
    wait_on_stream: int | None = None
    wait_on_record: int | None = field(name="wait_on_cuda_event_record_corr_id", default=None)
    address: int | None = field(name="Addr", default=None)  # this and the next five are of a memory event
    changed_bytes: int = field(name="Bytes", default=0)
    device_type: int = field(name="Device Type", default=0)
    device_id: int = field(name="Device Id", default=0)
    allocated_bytes: int | None = field(name="Total Allocated", default=None)
    reserved_bytes: int | None = field(name="Total Reserved", default=None)
    kernel_details: str = ""  # JAX's, as are the next two
    memcpy_details: str = ""
    memset_details: str = ""


class Event(Struct, gc=False):
    """An entry of `traceEvents`. Times are in µs, and a double cannot hold all the digits of `ts`."""

    ph: str = ""
    cat: str = ""
    name: str = ""
    pid: int | str = 0
    tid: int | str = 0
    ts: Decimal | None = None
    dur: float | None = None
    id: int | str | None = None
    args: Arguments | None = None


class Device(Struct, rename="camel"):
    """An entry of `deviceProperties`."""

    id: int = 0
    name: str = ""
    compute_major: int | None = None
    compute_minor: int | None = None
    num_sms: int | None = None
    total_global_mem: int | None = None


class Job(Struct):
    """The key `distributedInfo`."""

    rank: int | None = None
    world_size: int | None = None


class Piece(Struct, rename="camel"):
    """Some of the events, and the top-level keys that stand before or after them."""

    trace_events: list[Event] = []
    base_time_nanoseconds: int | None = None
    device_properties: list[Device] = []
    distributed_info: Job | None = None
    kpipe: dict[str, float] | None = None  # what a capture's second start measured
    tensors: list[Tensor] = field(name="kpipe_tensors", default=[])
    host_name: str | None = field(name="host_name", default=None)
    hip_runtime_version: Any = field(name="hip_runtime_version", default=None)


class _UncheckedEvent(Event):
    args: Raw = Raw(b"null")  # type: ignore[assignment]


class _UncheckedPiece(Piece):
    trace_events: list[_UncheckedEvent] = []  # type: ignore[assignment]


def _as(kind: Any, data: bytes | Raw) -> Any:
    return msgspec.json.decode(data, type=kind, strict=False)  # numbers may be written as text


def _usable_arguments(data: Raw) -> Any:
    """Decode an event's arguments, without those of another type than kpipe reads. Triton's `grid` can be text."""
    with suppress(msgspec.ValidationError):
        return _as(Arguments | None, data)
    usable = {}
    with suppress(msgspec.ValidationError):
        for key, value in _as(dict[str, Raw], data).items():
            with suppress(msgspec.ValidationError):
                _as(Arguments, msgspec.json.encode({key: value}))
                usable[key] = value
    return _as(Arguments, msgspec.json.encode(usable))


def _piece(data: bytes) -> Piece:
    try:
        piece: Piece = _as(Piece, data)
    except msgspec.ValidationError:
        piece = _as(_UncheckedPiece, data)
        for event in piece.trace_events:
            event.args = _usable_arguments(event.args)
    return piece


def _repaired(data: bytes) -> bytes:
    """Escape what PyTorch left unescaped in names, and replace the numbers that JSON does not have."""

    def escaped(found: re.Match[str]) -> str:
        return found[1] + _UNESCAPED.sub(lambda each: each[1] or f"\\u{ord(each[0]):04x}", found[2]) + found[3]

    return _NOT_FINITE.sub(": null", _NAME.sub(escaped, data.decode(errors="replace"))).encode()


def _decode(data: bytes) -> Piece:
    try:
        return _piece(data)
    except (msgspec.DecodeError, UnicodeDecodeError):
        repaired = _repaired(data)
    try:
        return _piece(repaired)
    except msgspec.DecodeError as error:
        raise _Undecodable(error, repaired) from error


class _Undecodable(Exception):
    """A piece is no valid trace. It knows how many of its lines come before the fault, where the decoder says."""

    def __init__(self, error: msgspec.DecodeError, data: bytes) -> None:
        self.cause = str(error)
        place = re.search(r" \(byte (\d+)\)", self.cause)
        self.lines_before = data.count(b"\n", 0, int(place[1])) if place else None
        if place:
            self.cause = self.cause.replace(place[0], "").removeprefix("JSON is malformed: ")
            self.near = data[max(0, int(place[1]) - 30) : int(place[1]) + 10].decode(errors="replace")

    def explained(self, first_line: int) -> KpipeError:
        if "truncated" in self.cause:
            return KpipeError("this trace is truncated: its JSON ends early. Copy or record it again.")
        if self.lines_before is None:
            cause = re.sub(r"traceEvents\[\d+\]", "traceEvents[]", self.cause)
            return KpipeError(f"this is no trace as PyTorch or JAX writes them: {cause}")
        line = first_line + self.lines_before
        return KpipeError(f"this trace is not valid JSON at line {line:,}, near {self.near!r}: {self.cause}")


def _first_events(opening: bytes, buffer: bytes) -> tuple[Piece, int]:
    """Decode the buffer up to the end of an event, and return how much of it that used.

    What looks like the end of an event may lie inside one. The piece then does not decode, and the next place is tried.
    """
    cuts = _BETWEEN_OBJECTS.finditer(buffer, PIECE_BYTES)
    failure = None
    for _, cut in zip(range(_CUTS_TRIED), cuts, strict=False):
        try:
            return _decode(opening + buffer[: cut.start() + 1] + _CLOSING), cut.end()
        except _Undecodable as error:
            failure = error
    if failure and len(buffer) > MOST_EVENT_BYTES:
        raise failure
    if len(buffer) > MOST_EVENT_BYTES:
        raise KpipeError(f"one entry of this trace is larger than {MOST_EVENT_BYTES >> 20} MiB, the limit")
    return Piece(), 0


def pieces(path: Path) -> Iterator[Piece]:
    """Yield the pieces of a trace in order."""
    opening, line = b"", 1
    with path.open("rb") as file:
        buffer = file.read(2 * PIECE_BYTES).removeprefix(codecs.BOM_UTF8)
        try:
            while more := file.read(PIECE_BYTES):
                piece, used = _first_events(opening, buffer)
                yield piece
                opening = _OPENING if used else opening
                line += buffer.count(b"\n", 0, used)
                buffer = buffer[used:] + more
            yield _decode(opening + buffer)
        except _Undecodable as error:
            raise error.explained(line) from error
        except RecursionError as error:
            raise KpipeError("this JSON is nested too deeply to be a trace") from error
