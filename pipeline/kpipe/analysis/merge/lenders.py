"""Sets aside the inputs that are no part of the run's timeline, and only tell more about it.

A companion is a trace that PyTorch's profiler made of the host alone, while nsys traced the same process. A
framework's trace of another run lends names by the order of its launches, if there is a truer trace. The hook's logs
hold figures.
"""

from collections.abc import Sequence

from kpipe.facts.model import Facts

_OPERATOR_PASS = 2
_CLOCKS_AGREE_NS = 10**9


def is_of_process(facts: Facts, pid: int | None, host: str | None) -> bool:
    """Say whether an input was made in the process with this id, as far as it names its host."""
    is_same_host = facts.host is None or host is None or facts.host == host
    return is_same_host and any(process.pid == pid for process in facts.processes)


def _accompanies(facts: Facts, trace: Facts) -> bool:
    if trace.kind != "trace" or trace.is_frameworks or not (facts.epoch_ns and trace.epoch_ns):
        return False
    is_meanwhile = (
        -(facts.recorded_ns or 0) <= facts.epoch_ns - trace.epoch_ns <= (trace.recorded_ns or 0) + _CLOCKS_AGREE_NS
    )
    return is_meanwhile and any(is_of_process(facts, process.pid, trace.host) for process in trace.processes)


def _is_of_host_alone(facts: Facts) -> bool:
    return facts.is_frameworks and not facts.count("activities")


def companions(inputs: Sequence[Facts]) -> list[Facts]:
    """Return the traces of the host alone that were made during another trace of their process."""
    return [each for each in inputs if _is_of_host_alone(each) and any(_accompanies(each, trace) for trace in inputs)]


def logs(inputs: Sequence[Facts]) -> list[Facts]:
    """Return the hook's logs."""
    return [facts for facts in inputs if facts.kind == "program"]


def _distortion(facts: Facts) -> int:
    """Rank an input by how much its recording slows the program."""
    return _OPERATOR_PASS if facts.operator_pass else int(facts.is_frameworks)


def _truest(inputs: Sequence[Facts]) -> int:
    traces = [facts for facts in inputs if facts.kind == "trace"]
    with_work = [facts for facts in traces if facts.count("activities")]
    return min(map(_distortion, with_work or traces), default=_OPERATOR_PASS)


def timeline(inputs: Sequence[Facts]) -> list[Facts]:
    """Return the inputs that make up the run."""
    truest = _truest(inputs)
    return [facts for facts in inputs if facts.kind != "program" and _distortion(facts) <= truest]


def other_runs(inputs: Sequence[Facts]) -> list[Facts]:
    """Return the traces that lend names by the order of their launches, those with the best names first."""
    truest, joined = _truest(inputs), {facts.folder for facts in companions(inputs)}
    lending = (
        each for each in inputs if each.kind == "trace" and _distortion(each) > truest and each.folder not in joined
    )
    return sorted(lending, key=_distortion, reverse=True)


def of_rank(rank: int | None, available: Sequence[Facts]) -> list[int]:
    """Return the positions of the inputs that have this rank, or else the rank of the first."""
    ranks = [facts.processes[0].rank for facts in available]
    return [number for number, each in enumerate(ranks) if each == (rank if rank in ranks else ranks[0])]
