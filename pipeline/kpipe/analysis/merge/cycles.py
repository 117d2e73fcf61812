"""Finds the traces that record one process at different times, as a profiler with a repeating schedule writes them."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from kpipe.analysis.merge.stored_facts import relation
from kpipe.engine.context import Context
from kpipe.engine.declarations import Table
from kpipe.facts.model import Facts


@dataclass
class Pause:
    """The moment at which a process began to be recorded again."""

    process: int
    time_ns: int


PAUSES = Table("_pauses", Pause)


def _identity(facts: Facts) -> object:
    processes = tuple((process.pid, process.rank) for process in facts.processes)
    return facts.host, processes, tuple((gpu.uuid, gpu.name, gpu.ordinal) for gpu in facts.gpus)


def _continues(context: Context, earlier: Facts, later: Facts) -> bool:
    """Containers reuse process ids. Within one process, the ids of CUDA calls go on rising."""
    if (later.epoch_ns or 0) < (earlier.epoch_ns or 0) + (earlier.recorded_ns or 0):
        return False
    last, first = (
        f"(SELECT {end}(correlation_id) FROM {relation(facts, 'activities')})"
        for end, facts in (("max", earlier), ("min", later))
    )
    return bool(context.value(f"SELECT {last} < {first}"))


def in_order(context: Context, inputs: Sequence[Facts]) -> tuple[list[Facts], list[int]]:
    """Return the inputs with a process's cycles together and in order, and for each the number of its first."""
    alike: dict[object, list[Facts]] = {}
    for facts in inputs:
        is_dated = facts.kind == "trace" and facts.epoch_ns and facts.count("activities")
        alike.setdefault(_identity(facts) if is_dated else facts.folder, []).append(facts)
    ordered: list[Facts] = []
    firsts: list[int] = []
    for group in alike.values():
        by_time = sorted(group, key=lambda facts: facts.epoch_ns or 0)
        are_cycles = all(_continues(context, *pair) for pair in pairwise(by_time))
        firsts += [len(ordered) + (0 if are_cycles else number) for number in range(len(group))]
        ordered += by_time if are_cycles else group
    return ordered, firsts
