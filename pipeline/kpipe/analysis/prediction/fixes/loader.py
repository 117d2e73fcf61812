"""The part of the fix `host_work` that feeds the GPU faster. It counts the workers where the loader was measured."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kpipe.analysis.prediction import changes
from kpipe.analysis.prediction.fixes import Proposal, host_place_of
from kpipe.analysis.prediction.step import Step
from kpipe.analysis.prediction.timeline import Case, Change, Timeline, Traced
from kpipe.core import database, units
from kpipe.core.arrays import Array
from kpipe.instrument.in_pytorch.tuning.change import LiveChange, Offer

_TITLE = "Feed the GPU faster"
_OTHERWISE = "make each sample cheaper, or decode on the GPU"
_FASTER_IF_UNMEASURED = (1, 10, 100)  # the cores may all be taken
_FASTER_BY_PREFETCHING = (1, 3, 100)
_SPARE = 1.25  # workers beyond those that just keep up
_SLOWER_TOGETHER = (1.5, 1.1, 1)  # workers share caches, memory and hyperthreads
_HANDING_OVER = (10, 50, 200)  # how much faster a batch is taken from a worker than made or waited for


@dataclass
class _Loader:
    """A row of the table `loaders`."""

    workers: int
    work_ns: float
    cpu_ns: float
    cores: float | None
    free_cores: float | None
    location: str | None

    def cores_at_hand(self, step_ns: float) -> float:
        """Return the cores that are free or that the workers use now. The program keeps one."""
        most = max(1, (self.cores or math.inf) - 1)
        used = self.cpu_ns / step_ns if self.workers else 0
        return most if self.free_cores is None else max(used, min(most, self.free_cores + used), 0.1)


def claimed(traced: Traced) -> Array:
    """Return the waits for a loader, and the loading that the process does itself."""
    return np.asarray(traced.where("kind", "loader") | traced.where("host_cause", "loading", "waiting_for_loader"))


def _faster(factors: tuple[float, float, float], floor_ns: float = 0) -> Change:
    """With a floor, there are as many workers as it takes, and only the cores limit them."""

    def change(timeline: Timeline, case: Case) -> None:
        changes.speed_up_host(timeline, claimed(timeline.traced), factors[case])
        timeline.loader_pace_ns = 0 if floor_ns else timeline.loader_pace_ns / factors[case]
        timeline.hold_at(floor_ns * _SLOWER_TOGETHER[case], "loader")

    return change


def _measured(step: Step, loader: _Loader) -> Proposal:
    unhindered_ns = step.before_ns - step.likely_saving_ns(_faster(_HANDING_OVER))
    cores = loader.cores_at_hand(step.before_ns)
    floor_ns = loader.cpu_ns / cores
    where = f", most of it at {loader.location}" if loader.location else ""
    now = f"in {units.count(loader.workers, 'worker')}" if loader.workers else "in the main process"
    work = f"A step's input takes {units.duration(loader.work_ns)} {now}{where}."

    def workers_for(step_ns: float) -> int:
        return math.ceil(_SPARE * loader.work_ns / max(step_ns, _SPARE * floor_ns))

    def remedy_for(end_ns: float) -> str:
        step_ns = min(end_ns, unhindered_ns)
        if (workers := workers_for(step_ns)) <= loader.workers:  # so the waits come as they start, or unevenly
            advice = "Give the DataLoader persistent_workers=True and a larger prefetch_factor."
            return f"{advice} {work} That keeps up on average."
        advice = f"Give the DataLoader num_workers={workers}, which keeps up with a step of {units.duration(step_ns)}"
        return f"{advice}{'' if loader.workers else ' if a worker, on one thread, loads as fast'}. {work}"

    workers = workers_for(unhindered_ns)
    if floor_ns * _SLOWER_TOGETHER[Case.LIKELY] <= unhindered_ns:
        change = _faster(_HANDING_OVER if workers > loader.workers else _FASTER_BY_PREFETCHING, floor_ns)
        return Proposal(_TITLE, remedy_for(unhindered_ns), change, remedy_for=remedy_for)
    needed = f"That needs {loader.cpu_ns / unhindered_ns:.1f} cores, and {cores:.1f} are at hand"
    needed += ", so no number of workers keeps up"
    if floor_ns * _SLOWER_TOGETHER[Case.LIKELY] < step.before_ns and workers > loader.workers:
        advice = f"Give the DataLoader num_workers={workers}. {work} {needed}: beyond that, {_OTHERWISE}."
        return Proposal(_TITLE, advice, _faster(_HANDING_OVER, floor_ns))
    return Proposal(_TITLE, f"{work} {needed}. Give the job more cores, {_OTHERWISE}.", _faster(_FASTER_IF_UNMEASURED))


def propose(step: Step) -> Proposal | None:
    """Propose it if the host waits for its input or makes that itself, or would wait in a shorter step."""
    traced = step.slowest.traced
    events = claimed(traced)
    if not (events.any() or step.slowest.loader_pace_ns):
        return None
    query = "SELECT * EXCLUDE (rank, wait_ns) FROM loaders WHERE rank = ? AND work_ns > 0"
    rows = database.rows(step.connection, query, int(traced["rank"][0]))
    unmeasured = f"Give the DataLoader more workers and cores, {_OTHERWISE}. `kpipe capture` says how many it takes."
    found = (
        _measured(step, _Loader(**rows[0])) if rows else Proposal(_TITLE, unmeasured, _faster(_FASTER_IF_UNMEASURED))
    )
    return replace(found, **host_place_of(traced, events), part="loader")


class MoreWorkers(LiveChange):
    """Gives the loader for which the steps wait more workers."""

    needs_new_start = True

    def offers(self) -> list[Offer]:
        """Each worker would go through all of an IterableDataset that does not divide itself among them."""
        import math

        subject, loader = self.subject, self.subject.fed_by
        if not loader or loader.is_iterable or (waiting := loader.wait_ns / subject.elapsed_ns) < 0.1:
            return []
        # Half as many again as just keep up, since other changes will shorten the step.
        needed = 1.5 * (loader.workers or waiting) / max(0.01, 1 - waiting)
        workers = min(max(2, math.ceil(needed)), subject.spare_cores)
        if workers <= loader.workers:
            return []
        line = subject.argument(loader, f"num_workers={workers}", f"dataloader_num_workers={workers}")
        settings, state = {"place": str(loader.place), "workers": workers}, subject.changing_state.get(loader.place)
        objection = state and f"{state} changes from batch to batch, and workers would not share it safely"
        return [Offer(f"Load with num_workers={workers}", [line], settings, objection=objection)]

    def make(self) -> None:
        def change(loader: Any) -> None:
            loader.num_workers, loader.prefetch_factor = self.settings["workers"], loader.prefetch_factor or 2

        self.subject.loader_changes.append((self.settings["place"], change))
