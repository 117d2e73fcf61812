"""The log that kpipe's hook keeps in one process of a PyTorch program. It is JSON, one object to a line.

The first line names the process. Of the other keys, the last value counts:
  peak_memory_bytes  the most that tensors have taken at once, and is_final, whether the program had ended then
  step_ns            the mean of some steps that ran with no profiler
  memory, out_of_memory   as in facts/memory.py
  stepping, sign, named, steps, enough_at, obstacle, failure   the hook's progress, which only the capture reads
"""

from dataclasses import asdict, replace

import msgspec

from kpipe.core.errors import KpipeError
from kpipe.facts.builder import FactsBuilder
from kpipe.facts.memory import MemoryLog, OutOfMemory
from kpipe.sources.source import InputFile, Source


class _Line(msgspec.Struct):
    pid: int | None = None
    host: str | None = None
    rank: int | None = None
    peak_memory_bytes: float | None = None
    is_final: bool = False
    step_ns: float | None = None
    memory: MemoryLog | None = None
    out_of_memory: OutOfMemory | None = None


def _read(file: InputFile, builder: FactsBuilder) -> None:
    content = file.path.read_bytes()
    whole_lines = content if content.endswith(b"}") else content.rpartition(b"\n")[0]  # the last may be half written
    try:
        first, *lines = msgspec.json.Decoder(_Line).decode_lines(whole_lines)
    except (msgspec.DecodeError, ValueError) as error:
        raise KpipeError(f"this log of a PyTorch program is damaged: {error}") from error
    facts = builder.facts
    figures: dict[str, float] = {}
    memory, fatal = None, None
    for line in lines:
        memory, fatal = line.memory or memory, line.out_of_memory or fatal
        if line.peak_memory_bytes:
            figures |= {"peak_memory_bytes": line.peak_memory_bytes, "peak_is_final": float(line.is_final)}
        if line.step_ns:
            figures["step_ns"] = line.step_ns
    if memory or fatal:
        facts.memory = asdict(replace(memory or MemoryLog(), out_of_memory=fatal))
    facts.kind, facts.host, facts.operator_pass = "program", first.host, figures
    facts.processes[builder.process(first.pid, first.pid)].rank = first.rank


SOURCE = Source("logs of a capture's hook", lambda file: file.head.startswith(b'{"kpipe_program": 1,'), _read)
