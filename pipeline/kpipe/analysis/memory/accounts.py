"""Makes the tables of memory from each process's recording."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from kpipe.analysis.memory import fitting, modules, troubles
from kpipe.analysis.memory.kinds import Kind
from kpipe.analysis.memory.recording import Recording, recordings
from kpipe.analysis.merge.placement import PLACEMENTS
from kpipe.analysis.merge.processes import PROCESSES
from kpipe.engine.context import Context
from kpipe.engine.declarations import Table, node


@dataclass
class Use:
    """A row of the public table `memory_use`. The other tables refer to it by `recording`."""

    recording: int
    rank: int
    device: int | None
    gpu: int | None
    peak_bytes: int
    peak_reserved_bytes: int | None
    recorded_peak_bytes: int | None
    batch_bytes: float | None
    driver_bytes: int | None
    limit_bytes: int | None
    fits_batch_times: float | None
    step_growth_bytes: float | None
    retries: int | None
    headroom_bytes: int | None


@dataclass
class Level:
    """A row of the public table `memory`."""

    recording: int
    moment: int
    time_ns: int
    allocated_bytes: int
    reserved_bytes: int | None
    batch_bytes: int
    parameters_bytes: int
    gradients_bytes: int
    optimizer_bytes: int
    activations_bytes: int
    temporary_bytes: int
    other_bytes: int


@dataclass
class Owner:
    """A row of the public table `memory_peak`."""

    recording: int
    kind: str
    module: str | None
    class_name: str | None
    operator: str | None
    location: str | None
    model_location: str | None
    tensors: int
    bytes: int


@dataclass
class Kept:
    """What a module keeps for backward."""

    rank: int
    path: str
    kept_bytes: int


@dataclass
class Checkpointed:
    """A row of the public table `checkpointing`."""

    recording: int
    class_name: str
    modules: int
    after_peak_bytes: int


USES, LEVELS, OWNERS = Table("_memory_uses", Use), Table("_memory_levels", Level), Table("_memory_owners", Owner)
KEPT, CHECKPOINTED = Table("_kept_for_backward", Kept), Table("_checkpointed", Checkpointed)


def _use(number: int, recording: Recording) -> Use:
    log = recording.log
    return Use(
        number,
        recording.rank,
        recording.device,
        recording.gpu,
        recording.peak_bytes,
        recording.peak_reserved_bytes,
        recording.recorded_peak_bytes or None,
        recording.peak_batch_bytes,
        log.driver_bytes,
        log.limit_bytes,
        fitting.fitting_factor(recording),
        troubles.growth(recording),
        log.retries,
        log.limit_bytes - recording.peak_bytes if log.limit_bytes and not log.out_of_memory else None,
    )


def _levels(number: int, recording: Recording) -> pa.Table:
    blocks = recording.blocks
    sizes = {f"{kind.name.lower()}_bytes": blocks.level(blocks.size * (recording.kinds == kind)) for kind in Kind}
    sizes |= {"allocated_bytes": blocks.allocated_bytes, "batch_bytes": recording.batch_bytes}
    return pa.table(
        {
            "recording": np.full(blocks.moments, number),
            "moment": np.arange(blocks.moments),
            "time_ns": blocks.time_ns + recording.shift_ns,
            "reserved_bytes": pa.array(blocks.reserved_bytes, from_pandas=True).cast(pa.int64()),
            **{name: each.round().astype(np.int64) for name, each in sizes.items()},
        }
    )


def _owners(number: int, recording: Recording) -> list[Owner]:
    blocks, counts, sizes = recording.blocks, Counter[tuple[int, int]](), Counter[tuple[int, int]]()
    alive = blocks.alive_at(blocks.peak)
    for kind, site, size in zip(
        *(each[alive].tolist() for each in (recording.kinds, blocks.site, blocks.size)), strict=True
    ):
        counts[kind, site] += 1
        sizes[kind, site] += size
    owners = []
    for (kind, site_number), count in counts.items():
        site = blocks.sites[site_number]
        path, class_name = site.chain[-1] if site.chain else (None, None)
        where = path, class_name, site.operator, site.location, site.model_location
        owners.append(Owner(number, Kind(kind).name.lower(), *where, count, sizes[kind, site_number]))
    return owners


@node("memory", reads=[PROCESSES, PLACEMENTS], makes=[USES, LEVELS, OWNERS, KEPT, CHECKPOINTED])
def account_for_memory(context: Context) -> None:
    """Ranks run the same code, so the findings are about the one with the highest peak, and about any that has died."""
    every = recordings(context)
    with_blocks = [(number, each) for number, each in enumerate(every) if len(each.blocks.size)]
    context.write(USES, [_use(number, each) for number, each in enumerate(every) if each.peak_bytes])
    context.write_arrow(LEVELS, [_levels(*each) for each in with_blocks])
    context.write(OWNERS, [owner for each in with_blocks for owner in _owners(*each)])
    kept, checkpointed = Counter[tuple[int, str]](), []
    for number, each in with_blocks:
        for (path, _), size in modules.kept_bytes(each.blocks, each.stages, each.kinds).items():
            kept[each.rank, path] += size
        found = modules.checkpointed(each.blocks, each.stages, each.kinds, each.batch_shares)
        checkpointed += [Checkpointed(number, name, count, round(peak)) for name, count, peak in found]
    context.write(KEPT, [Kept(*key, size) for key, size in kept.items()])
    context.write(CHECKPOINTED, checkpointed)
    if every:
        troubles.report(context, max(every, key=lambda each: each.peak_bytes))
        fitting.report_death(context, max(every, key=lambda each: bool(each.log.out_of_memory)))
