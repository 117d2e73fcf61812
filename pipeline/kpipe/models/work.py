"""Gives every launch a work number: launches with one number are one kernel doing the same thing."""

from dataclasses import asdict, replace
from typing import Any

import numpy as np

from kpipe.models import declared
from kpipe.models.counters import Work
from kpipe.models.profiled import AMOUNTS, launch_keys
from kpipe.models.workspace import NONE, Array, Workspace, groups, model


def _claim(space: Workspace, works: list[Work], work_id: Array, key: Array) -> None:
    """Give declared work to launches that have none, and note the passes of several launches that share theirs."""
    numbers: dict[Any, int] = {}
    pass_id, pass_size = np.full(len(key), NONE, np.int32), np.ones(len(key), np.int32)
    for claim in declared.claims(space):
        free, work = claim.activities[work_id[claim.activities] == NONE], claim.work
        parts: dict[Any, Array] = {shape: free[each] for shape, each in groups(key[free]).items()}
        if claim.together:
            if len(free) < len(claim.activities):
                continue
            parts, pass_id[free], pass_size[free] = {claim.together: free}, free[0], len(free)
        for part, mine in parts.items():
            identity = part, work.source, work.flops, work.dram_bytes, *work.pipe_flops
            work_id[mine] = numbers.setdefault(identity, len(works))
            if numbers[identity] == len(works):
                works.append(replace(work, operator=claim.together or work.operator))
    space.each.store(pass_id=pass_id, pass_size=pass_size)


@model(needs="_matches _profile_work _attribution _range_tree _declared _names", makes="_work _work_pipes")
def assign_work(space: Workspace) -> None:
    """Counters come first, then what the trace declares."""
    (work_of_profile,) = space.arrays("SELECT work_id FROM _profile_work ORDER BY profile_id")
    work_id, works = np.append(work_of_profile, NONE).astype(np.int32)[space.each["profile_id"]], space.works
    key, _ = launch_keys(space)
    _claim(space, works, work_id, key)
    unknown = (work_id == NONE) & (key != NONE)
    work_id[unknown] = len(works) + key[unknown]  # these are told apart by shape alone, and have no row in _work
    space.each.store(work_id=work_id)
    rows: list[dict[str, Any]] = [asdict(work) | {"work_id": number} for number, work in enumerate(works)]
    for row in rows:
        placed = row["pipe_flops"] or row["flops"] == 0
        row["tensor_flops"] = sum(f for pipe, f in row["pipe_flops"].items() if "tensor" in pipe) if placed else None
    space.put_records(
        "_work", rows, work_id=int, source=str, operator=str, tensor_flops=float, **dict.fromkeys(AMOUNTS, float)
    )
    pipes = [
        {"work_id": r["work_id"], "pipe": pipe, "flops": flops} for r in rows for pipe, flops in r["pipe_flops"].items()
    ]
    space.put_records("_work_pipes", pipes, work_id=int, pipe=str, flops=float)
