"""Finds the work that each of ncu's profiles shows, and the launches of the trace for which it stands."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from statistics import fmean

import numpy as np

from kpipe.analysis.activity_columns import CALL_NS, DURATION_NS, GPU, PROCESS
from kpipe.analysis.merge.gpus import GPUS
from kpipe.analysis.merge.kernels import KERNEL_NAMES, RESOLVED_PROFILES
from kpipe.analysis.roofline import matching
from kpipe.analysis.roofline.ncu_metrics import METRICS_READ, Work, read_metrics
from kpipe.analysis.timeline.occupancy import SHARE_NS
from kpipe.core.arrays import NONE, Array, factorize, groups
from kpipe.engine.context import Context
from kpipe.engine.declarations import Column, Table, node
from kpipe.facts.schema import SHAPE_COLUMNS

_SHAPE = ", ".join(SHAPE_COLUMNS)
_AMOUNTS = ["flops", "dram_bytes", "l2_bytes", "l1_bytes", "instructions", "ncu_ns", "ncu_clock_hz"]

# Two profiles show the same work if they differ by no more than a share of the larger plus a slack. FLOPs repeat almost
# exactly. DRAM traffic varies with what was left in the cache, and instructions with the time spent polling.
_SAME_FLOPS = 0.004, 0
_SAME_INSTRUCTIONS = 0.15, 1e4
_SAME_DURATION = 0.15, 3000
_SAME_BYTES_SHARE = 0.1
_STRAY_BYTES, _STRAY_BYTES_PER_NS = 2**18, 100


def _hash_column(name: str, columns: str) -> Column:
    meaning = f"A hash of {columns}, or 0 if it is no launch."
    return Column(name, np.uint64, meaning, sql=f"if(kernel_id IS NULL, 0::UBIGINT, hash({columns}))")


KERNEL_AND_SHAPE = _hash_column("kernel_and_shape", f"kernel_id, {_SHAPE}")
_KERNEL_ALONE = _hash_column("kernel_alone", "kernel_id")
PROFILE_ID = Column("profile_id", np.int32, "The profile that stands for it.")
MATCHED_BY = Column("matched_by", np.int8, "How it came by that profile.", members=matching.MatchedBy)


@dataclass
class ProfileWork:
    """Which amount of work a profile shows."""

    profile_id: int
    work_id: int  # its position in `_counted_work`
    ncu_ns: float | None
    clock_hz: float | None
    flops: float | None


PROFILE_WORK = Table("_profile_work", ProfileWork)
COUNTED_WORK = Table("_counted_work", Work)  # for each set of profiles with the same work: their mean


def launch_keys(context: Context, column: Column) -> tuple[Array, Array]:
    """Number the distinct values of a hash column from 0. Return each activity's number, and each number's hash.

    An activity that is no launch gets NONE.
    """
    hashes, key = factorize(context.column(column))
    if len(hashes) and hashes[0] == 0:
        return key - 1, hashes[1:]
    return key, hashes


def _close(one: float | None, other: float | None, share: float, slack: float) -> bool:
    if one is None or other is None:
        return one is other
    return abs(one - other) <= share * max(one, other) + slack


def _is_same_work(one: Work, other: Work) -> bool:
    has_only_time = one.flops is None and one.instructions is None
    if has_only_time and not _close(one.ncu_ns, other.ncu_ns, *_SAME_DURATION):
        return False
    stray_bytes = _STRAY_BYTES + _STRAY_BYTES_PER_NS * (one.ncu_ns or 0)
    return (
        _close(one.flops, other.flops, *_SAME_FLOPS)
        and _close(one.dram_bytes, other.dram_bytes, _SAME_BYTES_SHARE, stray_bytes)
        and _close(one.instructions, other.instructions, *_SAME_INSTRUCTIONS)
    )


def _mean(alike: Sequence[Work]) -> Work:
    pipes = sorted({pipe for work in alike for pipe in work.pipe_flops})
    mean = replace(alike[0], pipe_flops={pipe: fmean(work.pipe_flops.get(pipe, 0) for work in alike) for pipe in pipes})
    for name in _AMOUNTS:
        known = [getattr(work, name) for work in alike if getattr(work, name) is not None]
        setattr(mean, name, fmean(known) if known else None)
    return mean


def _number_works(measured: Sequence[Work], identities: Sequence[object]) -> tuple[list[int], list[Work]]:
    """Give profiles with one identity and the same work one number. Return those, and each number's mean work."""
    members: list[list[Work]] = []
    numbers_of: dict[object, list[int]] = defaultdict(list)
    numbers = []
    for work, identity in zip(measured, identities, strict=True):
        latest_first = reversed(numbers_of[identity])
        number = next((number for number in latest_first if _is_same_work(members[number][0], work)), None)
        if number is None:
            number = len(members)
            numbers_of[identity].append(number)
            members.append([])
        members[number].append(work)
        numbers.append(number)
    return numbers, [_mean(alike) for alike in members]


@node("counted work", reads=[KERNEL_NAMES, *METRICS_READ], makes=[PROFILE_WORK, COUNTED_WORK])
def count_work(context: Context) -> None:
    """Work out what each profile measured."""
    identities = context.tuples(
        f"SELECT name, kernel_id, gpu, {_SHAPE} FROM {RESOLVED_PROFILES} JOIN _kernel_names USING (kernel_id)"
        " ORDER BY profile_id"
    )
    measured = [metrics.work(name) for metrics, (name, *_) in zip(read_metrics(context), identities, strict=True)]
    work_ids, works = _number_works(measured, identities)
    context.write(COUNTED_WORK, works)
    rows = [ProfileWork(n, work_ids[n], work.ncu_ns, work.ncu_clock_hz, work.flops) for n, work in enumerate(measured)]
    context.write(PROFILE_WORK, rows)


def _profiles_to_match(context: Context, column: Column, traced_hashes: Array) -> matching.Profiles:
    measured = context.read(PROFILE_WORK)
    hashes, sequence = context.arrays(
        f"SELECT {column.sql}, dense_rank() OVER (ORDER BY input, pid, coalesce(gpu, 0))"
        f" FROM {RESOLVED_PROFILES} ORDER BY profile_id"
    )
    slot = np.searchsorted(traced_hashes, hashes).clip(max=len(traced_hashes) - 1)
    ncu_ns = np.array([work.ncu_ns for work in measured], float)
    clock_hz = np.array([work.clock_hz for work in measured], float)
    highest_clock_hz = context.value("SELECT max(max_clock_hz) FROM _gpus") or np.nan
    return matching.Profiles(
        key=np.where(traced_hashes[slot] == hashes, slot, NONE),
        work=np.array([work.work_id for work in measured], np.int64),
        flops=np.array([work.flops for work in measured], float),
        shortest_ns=ncu_ns * np.fmin(1, clock_hz / highest_clock_hz),
        longest_ns=ncu_ns,
        sequences=list(groups(sequence).values()),
    )


def _match(context: Context) -> matching.Matches:
    """Match each GPU's launches, in the order in which they were made."""
    count = context.activity_count
    matches = matching.Matches(np.full(count, NONE, np.int32), np.full(count, matching.MatchedBy.UNMATCHED, np.int8))
    if not context.read(PROFILE_WORK):
        return matches
    lacks_shapes = context.value(f"SELECT bool_or(grid_x IS NULL) FROM {RESOLVED_PROFILES}")  # as old CSV exports do
    column = _KERNEL_ALONE if lacks_shapes else KERNEL_AND_SHAPE
    key, traced_hashes = launch_keys(context, column)
    if not len(traced_hashes):
        return matches
    profiles = _profiles_to_match(context, column, traced_hashes)
    ids = np.flatnonzero(key != NONE).astype(np.int32)
    ids = ids[np.lexsort([context.column(each, ids) for each in (CALL_NS, PROCESS, GPU)])]
    key, duration, share = key[ids], context.column(DURATION_NS, ids), context.column(SHARE_NS, ids).astype(np.float32)
    edges = np.flatnonzero(np.diff(context.column(GPU, ids), prepend=NONE, append=NONE))
    planned_ids = np.array(context.options.planned_launches, np.int64) - context.value("SELECT first_activity_id()")
    for first, last in pairwise(edges):
        of_gpu = slice(first, last)
        planned = np.flatnonzero(np.isin(ids[of_gpu], planned_ids))
        found = matching.match(matching.Launches(key[of_gpu], duration[of_gpu], share[of_gpu]), profiles, planned)
        matches.profile[ids[of_gpu]], matches.matched_by[ids[of_gpu]] = found.profile, found.matched_by
    return matches


@node(
    "launch matching",
    reads=[
        KERNEL_AND_SHAPE,
        _KERNEL_ALONE,
        CALL_NS,
        PROCESS,
        GPU,
        DURATION_NS,
        SHARE_NS,
        GPUS,
        RESOLVED_PROFILES,
        PROFILE_WORK,
    ],
    makes=[PROFILE_ID, MATCHED_BY],
)
def match_profiles(context: Context) -> None:
    """Give each launch the profile that stands for it."""
    matches = _match(context)
    context.put_column(PROFILE_ID, matches.profile)
    context.put_column(MATCHED_BY, matches.matched_by)
