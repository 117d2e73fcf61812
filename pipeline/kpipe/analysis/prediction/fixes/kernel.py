"""Proposes to tune a kernel of the user's own that is far from what the GPU attains for its work."""

from collections import Counter

from kpipe.analysis.prediction import changes
from kpipe.analysis.prediction.fixes import Proposal, kernel_rows, place_of, weightiest
from kpipe.analysis.prediction.step import Case, Step, Timeline
from kpipe.core import database, units
from kpipe.core.database import Row

TABLES = ["roofline", "kernel_details"]
_WORK = """
SELECT work_id, label, r.duration_ns, coalesce(sol_math_ns, 0) AS math_ns,
    coalesce(issue_use, 0) * r.duration_ns AS issue_ns,
    1e9 * least(r.dram_bytes, needed_bytes) / peak_bytes_per_s AS memory_ns
FROM roofline r LEFT JOIN (SELECT work_id, needed_bytes FROM kernel_details) USING (work_id)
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
    slow = [row for row in kernel_rows(step.slowest) if row["work_id"] in works]
    gain = Counter[int]()
    for row in (row for row in slow if row["critical"]):
        gain[row["kernel_id"]] += round(row["own_ns"] - _attainable_ns(works[row["work_id"]], Case.LIKELY))
    if not gain:
        return None
    ((kernel_id, _),) = gain.most_common(1)
    slow = [row for row in slow if row["kernel_id"] == kernel_id]
    chosen = {row["work_id"]: works[row["work_id"]] for row in slow}

    def change(timeline: Timeline, case: Case) -> None:
        factors = {key: work["duration_ns"] / _attainable_ns(work, case) for key, work in chosen.items()}
        changes.scale_kernels(timeline, lambda row: factors.get(row["work_id"], 1), is_same_work=True)

    work = works[weightiest(slow, "work_id")]
    return Proposal(
        f"Tune the kernel {work['label']}",
        f"It takes {units.duration(work['duration_ns'])}, and its FLOPs and bytes could take "
        f"{units.duration(_attainable_ns(work, Case.LIKELY))}. `kpipe show --kernel` says what holds it back.",
        change,
        **place_of(slow),
        method="assumed_rate",
    )
