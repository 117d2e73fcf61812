"""Gathers what the inputs say of each process's memory: its blocks, and the figures of its whole run."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import msgspec
import numpy as np
import pyarrow as pa

from kpipe.analysis.memory import blocks as pairing
from kpipe.analysis.memory import scaling
from kpipe.analysis.memory.blocks import Blocks, Site
from kpipe.analysis.memory.kinds import Stages, kinds_of, with_backward_placed
from kpipe.analysis.merge import lenders
from kpipe.analysis.merge.placement import PLACEMENTS
from kpipe.analysis.merge.processes import PROCESSES, RunProcess, rank_in
from kpipe.analysis.merge.stored_facts import relation
from kpipe.core.arrays import Array
from kpipe.engine.context import Context
from kpipe.facts.memory import MemoryLog
from kpipe.facts.model import Facts

_SAME_PEAK = 1.02


@dataclass
class Recording:
    """One process on one device."""

    rank: int
    device: int | None
    blocks: Blocks  # there may be none
    log: MemoryLog
    gpu: int | None = None  # in a run that has no trace to say so
    logged_peak_bytes: float = 0  # of the whole program, as far as it has run
    shift_ns: int = 0

    @cached_property
    def stages(self) -> Stages:
        """Which blocks each part of a step has made."""
        return Stages.of(self.blocks)

    @cached_property
    def kinds(self) -> Array:
        """Each block's Kind."""
        return kinds_of(self.blocks, self.stages)

    @cached_property
    def batch_shares(self) -> Array:
        """How much of each block grows with the batch."""
        return scaling.batch_shares(self.blocks, self.stages, self.kinds)

    @cached_property
    def batch_bytes(self) -> Array:
        """For each moment, how much of what is allocated does."""
        return self.blocks.level(self.blocks.size * self.batch_shares)

    @property
    def recorded_peak_bytes(self) -> int:
        """The peak of the blocks."""
        return int(self.blocks.allocated_bytes.max())

    @property
    def peak_bytes(self) -> int:
        """The highest that is known."""
        return max(self.recorded_peak_bytes, round(self.logged_peak_bytes))

    @property
    def peak_reserved_bytes(self) -> int | None:
        """Likewise."""
        return max(round(np.nan_to_num(self.blocks.reserved_bytes).max()), self.log.peak_reserved_bytes or 0) or None

    @property
    def peak_batch_bytes(self) -> float | None:
        """How much of that peak grows with the batch. A higher one in other steps is taken to be a larger batch's."""
        if self.blocks.moments == 1:
            return None
        if self.peak_bytes <= _SAME_PEAK * self.recorded_peak_bytes:
            return float(self.batch_bytes[self.blocks.peak])
        if self.peak_bytes == self.log.set_up_peak_bytes:
            return 0
        fullest = int(self.batch_bytes.argmax())
        return float(self.peak_bytes - self.blocks.allocated_bytes[fullest] + self.batch_bytes[fullest])


def _no_blocks() -> Blocks:
    none = np.empty(0, np.int64)
    return Blocks(none, none, none, none, np.zeros(1, np.int64), np.full(1, np.nan), [Site()])


def _log_of(facts: Facts) -> MemoryLog:
    return msgspec.convert(facts.memory or {}, MemoryLog)


def _process_of(context: Context, facts: Facts) -> RunProcess | None:
    """Return the process of the run in which an input was made."""
    processes = context.read(PROCESSES)
    own = next((each.input for each in context.read(PLACEMENTS) if each.facts == facts.folder.name), None)
    found = [each for each in processes if each.input == own and each.has_activities]
    found = found or [each for each in processes if lenders.is_of_process(facts, each.pid, each.host)]
    return found[0] if found else None


def _rank_of(context: Context, facts: Facts) -> int:
    if process := _process_of(context, facts):
        return process.rank or 0
    if facts.kind != "memory":
        return facts.processes[0].rank or 0
    snapshots = [each for each in context.inputs if each.kind == "memory"]
    named = [rank_in(each.label) for each in snapshots]
    position = [each.folder for each in snapshots].index(facts.folder)
    return named[position] or 0 if None not in named and len(set(named)) == len(named) else position


def _of_input(context: Context, facts: Facts) -> Iterator[Recording]:
    rank, process, events = _rank_of(context, facts), _process_of(context, facts), relation(facts, "memory_events")
    shift_ns = 0
    if process and facts.epoch_ns and process.epoch_ns:
        shift_ns = facts.epoch_ns - process.epoch_ns + process.recorded_from_ns
    placed = next((each.gpus for each in context.read(PLACEMENTS) if each.facts == facts.folder.name), [])
    gpus = {info.ordinal: gpu for info, gpu in zip(facts.gpus, placed, strict=False)}
    for (device,) in context.tuples(f"SELECT DISTINCT device FROM {events} ORDER BY 1"):
        rows: pa.Table = context.connection.sql(
            f"FROM {events} WHERE device = {device} ORDER BY position"
        ).to_arrow_table()
        log = _log_of(facts) if _log_of(facts).device in (None, device) else MemoryLog()
        yield Recording(
            rank, device, with_backward_placed(pairing.paired(rows)), log, gpus.get(device), shift_ns=shift_ns
        )


def recordings(context: Context) -> list[Recording]:
    """Return one for each rank and device. Where several inputs have blocks, that with the highest peak counts."""
    found: dict[tuple[int, int | None], Recording] = {}
    for facts in (facts for facts in context.inputs if facts.count("memory_events")):
        for new in _of_input(context, facts):
            old = found.setdefault((new.rank, new.device), new)
            found[new.rank, new.device] = max(old, new, key=lambda each: each.recorded_peak_bytes)
    for facts in lenders.logs(context.inputs):
        if facts.memory and (_process_of(context, facts) or _log_of(facts).out_of_memory):
            rank, log = _rank_of(context, facts), _log_of(facts)
            known = found.get((rank, log.device)) or Recording(rank, log.device, _no_blocks(), log)
            peak_bytes = (facts.operator_pass or {}).get("peak_memory_bytes", 0)
            found[rank, log.device] = replace(known, log=log, logged_peak_bytes=peak_bytes)
    return list(found.values())
