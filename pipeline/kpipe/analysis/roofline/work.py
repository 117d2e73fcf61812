"""Gives every launch a work_id. Launches with the same id are one kernel doing the same thing.

Counters come first, then what the trace declares. Launches whose work is unknown are told apart by kernel, grid and
block alone, and their ids have no row in `_work`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from kpipe.analysis.merge.gpus import GPUS, RunGpu
from kpipe.analysis.roofline import annotated_work, formula_work, served_attention
from kpipe.analysis.roofline.datasheets import rates_per_sm
from kpipe.analysis.roofline.ncu_metrics import Work
from kpipe.analysis.roofline.profiles import COUNTED_WORK, KERNEL_AND_SHAPE, PROFILE_ID, PROFILE_WORK, launch_keys
from kpipe.core.arrays import NONE, Array, groups
from kpipe.engine.context import Context
from kpipe.engine.declarations import Column, Table, node

WORK_ID = Column("work_id", np.int32, "What it did; a row of `_work` where that is known.")
PASS_ID = Column("pass_id", np.int32, "Where several launches share one declared work: the first of them.")
PASS_SIZE = Column("pass_size", np.int32, "How many launches share its work. That is 1 for most.")


@dataclass
class NumberedWork(Work):
    """A distinct amount of work."""

    work_id: int = 0
    tensor_flops: float | None = None


WORK = Table("_work", NumberedWork)


def _add_declared(context: Context, works: list[Work], work_id: Array, key: Array) -> None:
    """Give declared work to the launches that have none yet. `works` and `work_id` are changed."""
    numbers: dict[object, int] = {}
    pass_id, pass_size = np.full(len(key), NONE, np.int32), np.ones(len(key), np.int32)

    def assign(launches: Array, work: Work, told_apart_by: object) -> None:
        identity = told_apart_by, work.operator, work.source, work.flops, work.dram_bytes, *work.pipe_flops
        if identity not in numbers:
            numbers[identity] = len(works)
            works.append(work)
        work_id[launches] = numbers[identity]

    for claim in chain(served_attention.claims(context), formula_work.claims(context), annotated_work.claims(context)):
        free = claim.activities[work_id[claim.activities] == NONE]
        if not claim.together:
            for kernel_and_shape, positions in groups(key[free]).items():
                assign(free[positions], claim.work, kernel_and_shape)
        elif len(free) == len(claim.activities):
            assign(free, replace(claim.work, operator=claim.together), claim.together)
            pass_id[free], pass_size[free] = free[0], len(free)
    context.put_column(PASS_ID, pass_id)
    context.put_column(PASS_SIZE, pass_size)


def _move_to_plain_pipes(works: Sequence[Work], gpus: Sequence[RunGpu]) -> None:
    """Put declared matrix products on a plain pipe, where no GPU has tensor cores for their type."""
    rates = [rates_per_sm(gpu.compute_capability, gpu.name) for gpu in gpus if gpu.name]
    for plain in "fp64", "fp16":
        if rates and all(plain in each and f"tensor_{plain}" not in each for each in rates):
            for work in works:
                if work.source != "counters" and f"tensor_{plain}" in work.pipe_flops:
                    work.pipe_flops[plain] = work.pipe_flops.pop(f"tensor_{plain}")


def _tensor_flops(work: Work) -> float | None:
    if not work.pipe_flops and work.flops != 0:
        return None
    return sum(flops for pipe, flops in work.pipe_flops.items() if "tensor" in pipe)


@node(
    "work",
    reads=[
        GPUS,
        PROFILE_ID,
        PROFILE_WORK,
        COUNTED_WORK,
        KERNEL_AND_SHAPE,
        *annotated_work.READS,
        *formula_work.READS,
        *served_attention.READS,
    ],
    makes=[WORK_ID, PASS_ID, PASS_SIZE, WORK, formula_work.NEEDS],
)
def assign_work(context: Context) -> None:
    """Number the distinct amounts of work, and give each launch its number."""
    works = context.read(COUNTED_WORK)
    work_of_profile = [profile.work_id for profile in context.read(PROFILE_WORK)]
    work_id = np.array([*work_of_profile, NONE], np.int32)[context.column(PROFILE_ID)]
    key, _ = launch_keys(context, KERNEL_AND_SHAPE)
    _add_declared(context, works, work_id, key)
    _move_to_plain_pipes(works, context.read(GPUS))
    is_unknown = (work_id == NONE) & (key != NONE)
    work_id[is_unknown] = len(works) + key[is_unknown]
    context.put_column(WORK_ID, work_id)
    rows = [NumberedWork(**vars(work), work_id=n, tensor_flops=_tensor_flops(work)) for n, work in enumerate(works)]
    context.write(WORK, rows)
