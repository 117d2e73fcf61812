"""The samples of one Python process's stacks, and of its loader's workers'. It is JSON, one object to a line.

Each line is a moment's worth of one process, which `stream` names. Times are nanoseconds since 1970.
  frames, stacks   those that are new, numbered on from the stream's last; a stack lists its frames, innermost first
  samples          a thread, the start and end of a stretch, and the stack at its end
  collections      the start and end of each longer run of the garbage collector
  marks            the hook's marks, which are in the trace too
  own_ns, cpu_ns   the CPU time of the sampling thread, and of the whole process
  workers          in a worker's lines: how many its loader has
"""

import statistics
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Annotated, NamedTuple

import msgspec

from kpipe.core.errors import KpipeError
from kpipe.facts.builder import FactsBuilder
from kpipe.facts.schema import Cause
from kpipe.sources.source import InputFile, Source
from kpipe.sources.stack_causes import cause_of

_Time = Annotated[int, msgspec.Meta(ge=0, le=2**62)]
_Number = Annotated[int, msgspec.Meta(ge=0, lt=2**31)]
_Place = dict[str, str | None]


class _Frame(NamedTuple):
    role: str
    path: str
    function: str
    line: int

    def __str__(self) -> str:
        return f"{self.path}:{self.line}"


class _Line(msgspec.Struct):
    pid: _Number
    stream: str
    frames: list[_Frame]
    stacks: list[list[_Number]]
    samples: list[tuple[_Number, _Time, _Time, _Number]]
    collections: list[tuple[_Time, _Time]]
    own_ns: float
    cpu_ns: float
    host: str | None = None
    rank: int | None = None
    workers: _Number | None = None
    marks: list[tuple[str, _Time]] = []
    recompiles: list[tuple[str, str, str]] = []
    cores: float | None = None
    idle_cores: float | None = None


def _place(stack: Sequence[_Frame]) -> _Place:
    """A worker that was forked has its parent's stack below its own, which says nothing of its work."""
    ends = [depth for depth, frame in enumerate(stack) if frame.function == "_worker_loop"]
    stack = stack[: ends[0] + 1] if ends else stack
    own = [frame for frame in stack if frame.role == "line"]
    named = next((frame for frame in stack if frame.role != "plumbing"), None)
    return {
        "function": own[0].function if own else named and named.function,
        "location": str(own[0]) if own else None,
        "model_location": str(named) if named and named.role == "library" else None,
        "callers": " > ".join(map(str, reversed(own[1:]))) or None,
        "cause": cause_of([None if frame.role == "line" else f"{frame.path}:{frame.function}" for frame in stack]),
    }


def _slices(lines: Sequence[_Line]) -> Iterator[tuple[int, int, int, _Place]]:
    """Yield one process's samples, with the garbage collector's runs cut out of its main thread's.

    A compiler's garbage is part of compiling.
    """
    frames = [frame for line in lines for frame in line.frames]
    places = [_place([frames[number] for number in stack]) for line in lines for stack in line.stacks]
    collections = sorted(each for line in lines for each in line.collections)
    for tid, start_ns, end_ns, stack in (sample for line in lines for sample in line.samples):
        if lines[0].stream.startswith(f"{tid}-") and places[stack]["cause"] != Cause.COMPILING:
            during = collections[bisect_right(collections, (start_ns,)) : bisect_right(collections, (end_ns,))]
            for began_ns, ended_ns in during:
                yield tid, start_ns, began_ns, places[stack]
                start_ns = min(ended_ns, end_ns)
                yield tid, began_ns, start_ns, places[stack] | {"cause": Cause.GARBAGE_COLLECTION}
        yield tid, start_ns, end_ns, places[stack]


def _figures(own: Sequence[_Line], of_workers: Sequence[_Line], loading_ns: int) -> dict[str, float]:
    figures: dict[str, float] = {}
    if cores := [line.cores for line in own if line.cores]:
        figures["cores"] = cores[-1]
    if idle := [line.idle_cores for line in own if line.idle_cores is not None]:
        figures["idle_cores"] = statistics.fmean(idle[len(idle) // 2 :])
    if of_workers:
        figures["workers"] = statistics.mode(line.workers or 0 for line in of_workers)
        cpu_ns = sum(line.cpu_ns - line.own_ns for line in of_workers)
        figures["worker_cpu_share"] = max(0, cpu_ns) / max(1, loading_ns)
    return figures


def _store(lines: Sequence[_Line], builder: FactsBuilder) -> None:
    facts, streams = builder.facts, defaultdict(list)
    for line in lines:
        streams[line.stream].append(line)
    own, of_workers = ([line for line in lines if bool(line.workers) is kind] for kind in (False, True))
    process = builder.process(lines[0].pid, lines[0].pid)
    origin_ns = min((line.samples[0][1] for line in lines if line.samples), default=0)
    rows, loading_ns = [], 0
    for stream in streams.values():
        for tid, start_ns, end_ns, place in _slices(stream):
            is_workers = bool(stream[0].workers)
            if end_ns > start_ns and (not is_workers or place["cause"] == Cause.LOADING):
                times = {"start_ns": start_ns - origin_ns, "end_ns": end_ns - origin_ns}
                rows.append({"process": process, "tid": None if is_workers else tid} | times | place)
                loading_ns += (end_ns - start_ns) * is_workers
    builder.write_rows("host_slices", rows)
    marks = [{"process": process, "key": key, "time_ns": ns - origin_ns} for line in own for key, ns in line.marks]
    builder.write_rows("marks", marks)
    recompiles = (each for line in own for each in line.recompiles)
    builder.write_rows(
        "recompiles", [dict(zip(("function", "location", "reason"), each, strict=True)) for each in recompiles]
    )
    facts.kind, facts.host, facts.epoch_ns = "program", lines[0].host, origin_ns
    facts.operator_pass, facts.processes[process].rank = _figures(own, of_workers, loading_ns), lines[0].rank


def _read(file: InputFile, builder: FactsBuilder) -> None:
    content = file.path.read_bytes()
    whole_lines = content if content.endswith(b"}") else content.rpartition(b"\n")[0]  # the last may be half written
    try:
        _store(msgspec.json.Decoder(_Line).decode_lines(whole_lines), builder)
    except (msgspec.DecodeError, ValueError, IndexError) as error:
        raise KpipeError(f"these samples of a program's stacks are damaged: {error}") from error


SOURCE = Source("a capture's samples of stacks", lambda file: file.head.startswith(b'{"kpipe_samples": 1,'), _read)
