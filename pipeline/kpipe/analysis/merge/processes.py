"""Numbers the processes of all traces, and gives each a rank."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from kpipe.analysis.merge.stored_facts import relation
from kpipe.engine.context import Context
from kpipe.engine.declarations import Table
from kpipe.facts.model import Facts


@dataclass
class RunProcess:
    """A process, as the run numbers them."""

    process: int
    input: int
    pid: int | None
    rank: int | None
    job_size: int | None  # the least that the job's number of ranks can be, if its rank is the launcher's
    host: str | None
    autograd_tids: list[int]
    has_loader: bool
    slows_host: bool  # whether the recording of its operators slowed it by an unknown amount
    is_frameworks: bool  # whether PyTorch's or JAX's own profiler traced it
    has_activities: bool
    has_ranges: bool
    epoch_ns: int | None  # the wall clock when its trace began
    recorded_from_ns: int  # when its trace was on
    recorded_to_ns: int | None


PROCESSES = Table("_processes", RunProcess)


def _present_in(context: Context, facts: Facts, table: str, condition: str = "true") -> set[int]:
    """Return the input's processes that have such rows in a fact table."""
    if not facts.count(table):
        return set()
    if len(facts.processes) == 1 and condition == "true":
        return {0}
    query = f"SELECT DISTINCT process FROM {relation(facts, table)} WHERE {condition}"
    return {process for (process,) in context.tuples(query)}


def rank_in(file_name: str) -> int | None:
    """Return the rank that a name such as trace_rank3.json gives."""
    found = re.search(r"(?<![a-z])rank[-_ ]?(\d{1,6})(?!\d)", file_name, re.IGNORECASE)
    return int(found[1]) if found else None


def _are_distinct(ranks: Sequence[int | None]) -> bool:
    return None not in ranks and len(set(ranks)) == len(ranks)


def _assign_ranks(processes: Sequence[RunProcess], inputs: Sequence[Facts]) -> None:
    """Keep the launcher's ranks, or else those in the files' names, if each process with GPU work has one of its own.

    Number all the rest in order.
    """
    working = [process for process in processes if process.has_activities]
    told = [process.rank for process in working]
    if not _are_distinct(told) and len(working) > 1:
        told = [rank_in(inputs[process.input].label) for process in working]
    for process, rank in zip(working, told, strict=True):
        process.rank = rank
    are_usable = _are_distinct(told)
    for process in working:
        process.job_size = max(inputs[process.input].job_size or 0, (process.rank or 0) + 1) if are_usable else None
    unranked = [process for process in processes if not (are_usable and process.has_activities)]
    unranked.sort(
        key=lambda each: (
            not each.has_activities,
            not (each.has_activities or each.has_ranges),
            each.input,
            each.pid or 0,
        )
    )
    first = max((rank + 1 for rank in told if rank is not None), default=0) if are_usable else 0
    for rank, process in enumerate(unranked, first):
        process.rank = rank


def number_processes(
    context: Context, inputs: Sequence[Facts], firsts: Sequence[int], shifts_ns: Sequence[int]
) -> list[RunProcess]:
    """Return the processes of all inputs, in the inputs' order. A later cycle only prolongs those of its first."""
    processes: list[RunProcess] = []
    for number, (facts, shift_ns) in enumerate(zip(inputs, shifts_ns, strict=True)):
        if not facts.processes:
            continue
        if firsts[number] != number:
            for continued in processes[-len(facts.processes) :]:
                continued.recorded_to_ns = shift_ns + facts.recorded_ns if facts.recorded_ns else None
            continue
        with_activities = _present_in(context, facts, "activities")
        with_ranges = _present_in(context, facts, "ranges")
        with_operators = _present_in(context, facts, "ranges", "kind = 'operator' AND name LIKE 'aten::%'")
        for index, process in enumerate(facts.processes):
            processes.append(
                RunProcess(
                    process=len(processes),
                    input=number,
                    pid=process.pid,
                    rank=process.rank,
                    job_size=None,
                    host=facts.host,
                    autograd_tids=process.autograd_tids,
                    has_loader=process.has_loader,
                    slows_host=facts.is_frameworks or index in with_operators,
                    is_frameworks=facts.is_frameworks,
                    has_activities=index in with_activities,
                    has_ranges=index in with_ranges,
                    epoch_ns=facts.epoch_ns,
                    recorded_from_ns=shift_ns,
                    recorded_to_ns=shift_ns + facts.recorded_ns if facts.recorded_ns else None,
                )
            )
    _assign_ranks(processes, inputs)
    return processes
