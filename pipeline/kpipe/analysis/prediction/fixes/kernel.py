"""Proposes to tune a kernel of the user's own that is far from what the GPU attains for its work."""

import shlex

import numpy as np

from kpipe.analysis.prediction import changes
from kpipe.analysis.prediction.fixes import Proposal, place_of
from kpipe.analysis.prediction.needs import Need
from kpipe.analysis.prediction.step import Step
from kpipe.analysis.prediction.timeline import Case, Timeline
from kpipe.core import database, units
from kpipe.core.database import Row

NEEDS: list[Need] = []
TABLES = ["roofline", "kernel_details"]
_WORK = """
SELECT work_id, label, has_details, contains(k.name, '(') AS is_cpp, r.duration_ns,
    coalesce(sol_math_ns, 0) AS math_ns, coalesce(issue_use, 0) * r.duration_ns AS issue_ns,
    1e9 * least(r.dram_bytes, needed_bytes) / peak_bytes_per_s AS memory_ns
FROM roofline r
    LEFT JOIN (SELECT work_id, needed_bytes, stalls IS NOT NULL AS has_details FROM kernel_details) USING (work_id)
    JOIN (SELECT kernel_id, name FROM kernels) k USING (kernel_id)
WHERE kernel_id IN (SELECT kernel_id FROM kernels WHERE NOT is_library AND category <> 'communication')
    AND efficiency IS NOT NULL AND memory_ns IS NOT NULL
"""
# What a tuned kernel attains, at worst, likely and at best. The best is above 1 since it may also move fewer bytes.
_OF_BANDWIDTH, _OF_ARITHMETIC = (0.55, 0.85, 1.1), (0.3, 0.6, 0.85)
_INSTRUCTIONS_LEFT = (1, 0.3, 0)  # the counters do not say which are needed
_LAUNCH_NS = 2000
_FAR = 0.6  # a kernel is left alone unless it would take under this share of its time


def _attainable_ns(work: Row, case: Case) -> float:
    limits = work["memory_ns"] / _OF_BANDWIDTH[case], work["math_ns"] / _OF_ARITHMETIC[case]
    return float(min(work["duration_ns"], _LAUNCH_NS + max(*limits, work["issue_ns"] * _INSTRUCTIONS_LEFT[case])))


def propose(step: Step) -> Proposal | None:
    """Propose it for the kernel that has the most to gain on the critical path. Its work must be known."""
    works = {row["work_id"]: row for row in database.rows(step.connection, _WORK)}
    works = {key: work for key, work in works.items() if _attainable_ns(work, Case.LIKELY) < _FAR * work["duration_ns"]}
    traced, gains_ns = step.slowest.traced, step.slowest.traced["own_ns"].copy()
    slow = traced.is_kernel & traced.where("work_id", *works)
    gains_ns[slow] -= [_attainable_ns(works[work_id], Case.LIKELY) for work_id in traced["work_id"][slow]]
    kernel_id = traced.weightiest(slow & traced.where("critical", True), "kernel_id", gains_ns)
    if kernel_id is None:
        return None
    slow &= traced.where("kernel_id", kernel_id)

    def change(timeline: Timeline, case: Case) -> None:
        work_ids = timeline.traced["work_id"]
        factor = np.ones(len(work_ids))
        for work_id in np.unique(traced["work_id"][slow]):
            factor[work_ids == work_id] = works[work_id]["duration_ns"] / _attainable_ns(works[work_id], case)
        changes.scale_kernels(timeline, factor, is_same_work=True)

    work = works[traced.weightiest(slow, "work_id")]
    named = f"--kernel {shlex.quote(work['label'])}"
    command = f"kpipe show RUN {named}" if work["has_details"] else f"kpipe capture {named} -- COMMAND"
    is_tritons = step.framework == "pytorch" and not work["is_cpp"]
    how = " If it is Triton's, let triton.autotune choose its block sizes and num_warps." if is_tritons else ""
    return Proposal(
        f"Tune the kernel {work['label']}",
        f"It takes {units.duration(work['duration_ns'])}, and its FLOPs and bytes could take "
        f"{units.duration(_attainable_ns(work, Case.LIKELY))}. `{command}` says what holds it back.{how}",
        change,
        **place_of(traced, slow),
        method="assumed_rate",
    )
