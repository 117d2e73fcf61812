"""Proposes to take the host's own work, or the wait for a loader, out of the step."""

from collections import Counter

import numpy as np

from kpipe.analysis.prediction import changes
from kpipe.analysis.prediction.fixes import Proposal
from kpipe.analysis.prediction.needs import Need
from kpipe.analysis.prediction.step import Step
from kpipe.analysis.prediction.timeline import Case, Timeline
from kpipe.core.arrays import Array

NEEDS: list[Need] = []
_LONG_NS = changes.DISPATCH_NS[Case.BEST]
_FASTER = (2, 10, 100)  # some of it stays, such as taking a batch from a queue


def _stalls(timeline: Timeline) -> Array:
    """Return the host's long stretches of work, and its waits for a loader."""
    return np.asarray((changes.host_gap_ns(timeline) > _LONG_NS) | timeline.traced.where("kind", "loader"))


def _change(timeline: Timeline, case: Case) -> None:
    changes.speed_up_host(timeline, _stalls(timeline), _FASTER[case])


def propose(step: Step) -> Proposal | None:
    """Propose it if the host spends over a millisecond at a time between two calls."""
    by_place = Counter[tuple[str, int | None]]()
    for event in step.slowest.traced.rows.filter(_stalls(step.slowest)).to_pylist():
        by_place[event["kind"], event["phase_id"]] += event["end_ns"] - event["start_ns"]
    if not by_place:
        return None
    (((kind, phase_id), _),) = by_place.most_common(1)
    if kind == "loader":
        title = "Feed the GPU faster"
        remedy = "Give the DataLoader more workers and cores, make each sample cheaper, or decode on the GPU."
    else:
        title = "Move the host's own work out of the step"
        remedy = "Do it once, or in another thread or process while the GPU works. A CPU profiler shows what it is."
    return Proposal(title, remedy, _change, phase_id=phase_id)
