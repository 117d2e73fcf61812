"""The work that ncu's profiles show, and the launches that each stands for."""

from dataclasses import replace
from statistics import fmean
from typing import Any

import numpy as np

from kpipe.models import matching
from kpipe.models.counters import Work, read_metrics
from kpipe.models.workspace import DURATION_NS, MADE_NS, NONE, Array, Workspace, groups, model, numbered
from kpipe.readers.facts import SHAPE_COLUMNS

_SHAPE = ", ".join(SHAPE_COLUMNS)
_KERNEL_AND_SHAPE = f"kernel_id, {_SHAPE}"
AMOUNTS = ["flops", "dram_bytes", "l2_bytes", "l1_bytes", "instructions", "ncu_ns", "ncu_clock_hz"]


def launch_keys(space: Workspace, columns: str = _KERNEL_AND_SHAPE) -> tuple[Array, Array]:
    """For each activity a number from 0 for its `columns`, or NONE if it is no launch; and each number's hash."""
    hashes, key = numbered(space.each[f"if(kernel_id IS NULL, 0::UBIGINT, hash({columns}))"])
    return (key - 1, hashes[1:]) if 0 in hashes[:1] else (key, hashes)


def _equal(a: Work, b: Work) -> bool:
    def close(x: float | None, y: float | None, share: float, slack: float) -> bool:
        return x is y if x is None or y is None else abs(x - y) <= share * max(x, y) + slack

    if a.flops is None and a.instructions is None and not close(a.ncu_ns, b.ncu_ns, 0.15, 3000):
        return False
    # DRAM traffic varies with what was left in the cache, and instructions with time spent polling.
    stray_bytes = 2**18 + 100 * (a.ncu_ns or 0)
    return (
        close(a.flops, b.flops, 0.004, 0)
        and close(a.dram_bytes, b.dram_bytes, 0.1, stray_bytes)
        and close(a.instructions, b.instructions, 0.15, 1e4)
    )


def _mean(alike: list[Work]) -> Work:
    amounts: dict[str, Any] = {}
    for name in AMOUNTS:
        known = [value for work in alike if (value := getattr(work, name)) is not None]
        amounts[name] = fmean(known) if known else None
    pipes = {pipe for work in alike for pipe in work.pipe_flops}
    pipe_flops = {pipe: fmean(work.pipe_flops.get(pipe, 0) for work in alike) for pipe in sorted(pipes)}
    return replace(alike[0], pipe_flops=pipe_flops, **amounts)


def _group_profiles(measured: list[Work], identities: list[Any]) -> tuple[Array, list[Work]]:
    members: list[list[Work]] = []
    numbers_of: dict[Any, list[int]] = {}
    numbers = []
    for work, identity in zip(measured, identities, strict=True):
        known = numbers_of.setdefault(identity, [])
        number = next((number for number in reversed(known) if _equal(members[number][0], work)), len(members))
        if number == len(members):
            known.append(number)
            members.append([])
        members[number].append(work)
        numbers.append(number)
    return np.array(numbers, np.int64), [_mean(alike) for alike in members]


def _match(space: Workspace, measured: list[Work], work_of_profile: Array, profile_id: Array, how: Array) -> None:
    # Old CSV has no launch shape.
    columns = "kernel_id" if space.count("_profiled WHERE grid_x IS NULL") else _KERNEL_AND_SHAPE
    key, distinct = launch_keys(space, columns)
    if not len(distinct):
        return
    hashes, sequence = space.arrays(
        f"SELECT hash({columns}), source * 2**40 + pid * 256 + coalesce(gpu, 0) FROM _profiled"
    )
    slot = np.searchsorted(distinct, hashes).clip(max=len(distinct) - 1)
    times, clocks, flops = (
        np.array([getattr(w, name) for w in measured], float) for name in ("ncu_ns", "ncu_clock_hz", "flops")
    )
    highest = space.rows("SELECT max(max_clock_hz) FROM _cards")[0][0] or np.nan
    profiles = matching.Profiles(
        np.where(distinct[slot] == hashes, slot, NONE),
        work_of_profile,
        flops,
        times * np.fmin(1, clocks / highest),
        times,
        list(groups(sequence.astype(np.int64)).values()),
    )
    ids = np.flatnonzero(key != NONE).astype(np.int32)
    ids = ids[np.lexsort([space.each[name][ids] for name in (MADE_NS, "process", "gpu")])]
    key, duration, share = key[ids], space.each[DURATION_NS][ids], space.each["share_ns"][ids].astype(np.float32)
    edges = np.flatnonzero(np.diff(space.each["gpu"][ids], prepend=NONE, append=NONE))
    for mine in map(slice, edges, edges[1:]):
        planned = np.flatnonzero(np.isin(ids[mine], space.options.planned_launches))
        found = matching.match(matching.Launches(key[mine], duration[mine], share[mine]), profiles, planned)
        profile_id[ids[mine]], how[ids[mine]] = found.profile, found.how


@model(needs="_activities _occupancy _profiled _counters _names _cards", makes="_matches _profile_work")
def match_profiles(space: Workspace) -> None:
    """Profiles of equal work share a number, which is their place in `space.works`."""
    profiled = space.rows(
        f"SELECT name, kernel_id, gpu, {_SHAPE} FROM _profiled JOIN _names USING (kernel_id) ORDER BY profile_id"
    )
    measured = [metrics.work(row[0]) for metrics, row in zip(read_metrics(space).values(), profiled, strict=True)]
    work_of_profile, space.works[:] = _group_profiles(measured, profiled)
    profile_id = np.full(space.each.count, NONE, np.int32)
    how = np.zeros(len(profile_id), np.int8)
    if measured:
        _match(space, measured, work_of_profile, profile_id, how)
    space.each.store(profile_id=profile_id, matched=how)
    space.put(
        "_profile_work",
        profile_id=np.arange(len(measured)),
        work_id=work_of_profile,
        ncu_ns=np.array([w.ncu_ns for w in measured], float),
    )
