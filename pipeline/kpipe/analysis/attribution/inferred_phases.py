"""Gives the launches of a training step their phase, where the program marks none.

A launch is of the backward pass if its operator or its thread says so. What follows the last such launch of a step is
the optimiser's, and the rest is the forward pass, apart from uploads.
"""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from kpipe.analysis.activity_columns import CALL_NS, IS_UPLOAD, MEMBER, PROCESS, TID
from kpipe.analysis.attribution.paths import PATHS
from kpipe.analysis.attribution.sites import ACTIVITY_SITES, SITES
from kpipe.analysis.merge.processes import PROCESSES
from kpipe.analysis.steps.detection import STEP_ID, STEPS
from kpipe.core.arrays import NONE, Array, groups
from kpipe.engine.context import Context
from kpipe.engine.declarations import Column, Table, node


class Part(IntEnum):
    """The phases of a training step."""

    DATA = 0
    FORWARD = 1
    BACKWARD = 2
    RECOMPUTATION = 3
    OPTIMIZER = 4


@dataclass
class InferredPath:
    """One such phase of one process. Its path_id follows those of the ranges."""

    path_id: int
    process: int
    name: str


INFERRED_PATH_ID = Column("inferred_path_id", np.int32, "Its row in `_inferred_paths`.")
INFERRED_PATHS = Table("_inferred_paths", InferredPath)
_BY_SITE = f"""
SELECT activity_id,
    CASE WHEN recomputed THEN {Part.RECOMPUTATION} WHEN backward THEN {Part.BACKWARD} ELSE {Part.FORWARD} END
FROM {ACTIVITY_SITES} JOIN {SITES.name} USING (site_id) WHERE backward IS NOT NULL
"""


def _completed(part: Array, step_id: Array, is_upload: Array) -> Array:
    """Fill in one process's launches, which are in the order of their calls. `part` is NONE where no site is known."""
    positions = np.arange(len(part))
    part = np.where(part == NONE, Part.FORWARD, part)
    last_backward = np.full(step_id.max() + 2, len(part))
    last_backward[step_id[part == Part.BACKWARD]] = positions[part == Part.BACKWARD]
    part[positions > last_backward[step_id]] = Part.OPTIMIZER
    part[is_upload & (part == Part.FORWARD)] = Part.DATA
    return np.where(step_id == NONE, NONE, part)


@node(
    "inferred phases",
    reads=[MEMBER, PROCESS, TID, CALL_NS, IS_UPLOAD, STEP_ID, STEPS, PATHS, PROCESSES, SITES, ACTIVITY_SITES],
    makes=[INFERRED_PATH_ID, INFERRED_PATHS],
)
def infer_phases(context: Context) -> None:
    """Go through the processes that run a backward pass, and have no range for it."""
    paths, rows = context.read(PATHS), list[InferredPath]()
    marked = {path.process for path in paths if "backward" in path.name.lower() and path.domain is None}
    stepping = {process for (process,) in context.tuples("SELECT DISTINCT process FROM _steps")} - marked
    by_site, found = (np.full(context.activity_count, NONE, kind) for kind in (np.int8, np.int32))
    if stepping and not context.is_empty(ACTIVITY_SITES):
        ids, parts = context.arrays(_BY_SITE)
        by_site[ids] = parts
    for ids in groups(context.column(MEMBER)).values() if stepping else ():
        process = context.read(PROCESSES)[context.column(PROCESS, ids[:1])[0]]
        if process.process not in stepping or not (process.autograd_tids or (by_site[ids] == Part.BACKWARD).any()):
            continue
        ids = ids[np.argsort(context.column(CALL_NS, ids), kind="stable")]
        part = by_site[ids]
        part[np.isin(context.column(TID, ids), process.autograd_tids) & (part != Part.RECOMPUTATION)] = Part.BACKWARD
        if (part == Part.BACKWARD).any():
            first = len(paths) + len(rows)
            part = _completed(part, context.column(STEP_ID, ids), context.column(IS_UPLOAD, ids))
            found[ids[part != NONE]] = first + part[part != NONE].astype(np.int32)
            rows += [InferredPath(first + each, process.process, each.name.lower()) for each in Part]
    context.put_column(INFERRED_PATH_ID, found)
    context.write(INFERRED_PATHS, rows)
