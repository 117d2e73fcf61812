"""Reads the slices of one process's threads, from samples of their stacks or from its own PyTorch trace."""

from dataclasses import dataclass

import numpy as np

from kpipe.analysis.host.track import Place, Track
from kpipe.analysis.merge import lenders
from kpipe.analysis.merge.placement import placed_inputs
from kpipe.analysis.merge.processes import RunProcess
from kpipe.analysis.merge.stored_facts import relation
from kpipe.core.arrays import Array, factorize
from kpipe.engine.context import Context
from kpipe.facts.model import Facts
from kpipe.facts.schema import Mark

SAMPLED, FROM_OPERATORS = "sampled", "operators"
_PLACE = ", ".join(Place._fields[:-1])
_SAME_MARK_NS = 50_000_000  # how far the wall clock may be from the trace's


@dataclass
class Slices:
    """Stretches of any threads, each with the index of its place. Those of a loader's workers overlap."""

    start_ns: Array
    end_ns: Array
    index: Array
    places: list[Place]

    def of_threads(self, *tids: int | None) -> "Slices":
        """Return those of some threads."""
        kept = np.array([place.tid in tids for place in self.places], bool)[self.index]
        return Slices(self.start_ns[kept], self.end_ns[kept], self.index[kept], self.places)

    def track(self) -> Track:
        """Return them as a track, which takes one thread's."""
        return Track.of(self.start_ns, self.end_ns, self.index, self.places)


def _read(context: Context, source: str, method: str) -> Slices:
    key = f"(hash({_PLACE}) >> 1)::BIGINT"
    start_ns, end_ns, keys = context.arrays(f"SELECT start_ns, end_ns, {key} FROM {source}")
    described = context.tuples(f"SELECT DISTINCT {key}, {_PLACE} FROM {source}")
    places = {own: Place._make([*fields, method]) for own, *fields in described}
    distinct, index = factorize(keys)
    return Slices(start_ns, end_ns, index, [places[each] for each in distinct.tolist()])


def sample_logs(context: Context) -> list[Facts]:
    """Return the inputs that hold samples of stacks."""
    return [facts for facts in lenders.logs(context.inputs) if facts.count("host_slices")]


def log_of(context: Context, process: RunProcess) -> Facts | None:
    """Return a process's samples, if they can be placed on the run's clock."""
    own = (facts for facts in sample_logs(context) if lenders.is_of_process(facts, process.pid, process.host))
    return next(own, None) if process.epoch_ns else None


def marks(context: Context, log: Facts, mark: Mark) -> Array:
    """Return the times of a mark on a log's own clock."""
    return context.arrays(f"SELECT time_ns FROM {relation(log, 'marks')} WHERE key = '{mark}' ORDER BY 1")[0]


def _on_run_clock(context: Context, log: Facts, process: RunProcess, times_ns: Array) -> Array:
    """Move a log's times by the wall clock, and then by the marks that the trace has too, since the clocks drift."""
    shift_ns = (log.epoch_ns or 0) - (process.epoch_ns or 0) + process.recorded_from_ns
    (traced,) = context.arrays(
        f"SELECT time_ns FROM _marks WHERE process = {process.process} AND key = '{Mark.STEP}' ORDER BY 1"
    )
    logged = marks(context, log, Mark.STEP)[: len(traced)]
    errors_ns = traced[: len(logged)] - logged - shift_ns
    if not len(errors_ns) or np.abs(errors_ns).max() > _SAME_MARK_NS:
        return times_ns + shift_ns
    return np.asarray(times_ns + shift_ns + np.interp(times_ns, logged, errors_ns).astype(np.int64))


def sampled(context: Context, log: Facts, process: RunProcess | None) -> Slices:
    """Return a log's slices on the run's clock, or with no process on its own."""
    found = _read(context, relation(log, "host_slices"), SAMPLED)
    if process:
        both = _on_run_clock(context, log, process, np.append(found.start_ns, found.end_ns))
        found.start_ns, found.end_ns = np.split(both, 2)
    return found


def of_process(context: Context, process: RunProcess) -> Slices | None:
    """Return the slices that were recorded of a process while it was traced."""
    if log := log_of(context, process):
        return sampled(context, log, process)
    selects = [
        f"SELECT * REPLACE (start_ns + {placement.shift_ns} AS start_ns, end_ns + {placement.shift_ns} AS end_ns)"
        f" FROM {relation(facts, 'host_slices')} WHERE process + {placement.first_process} = {process.process}"
        for placement, facts in placed_inputs(context)
        if placement.is_trace and facts.count("host_slices")
    ]
    found = _read(context, f"({' UNION ALL '.join(selects)})", FROM_OPERATORS) if selects else None
    return found if found and found.places else None
