"""A run's steady step as a model: its events, with what is needed to change them and to judge the result."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from kpipe.analysis.attribution.classifier import classify
from kpipe.analysis.prediction.changes import doubt_the_loader
from kpipe.analysis.prediction.result import Prediction
from kpipe.analysis.prediction.timeline import Case, Change, Timeline, Traced
from kpipe.analysis.simulation.events import Graph
from kpipe.core import database
from kpipe.core.database import Connection

_RUN_ERROR = 0.025  # of the step after, since runs differ
# Of the saving, up to this much of the step after: a busier GPU may slow down.
_CLOCK_ERROR, _MOST_CLOCK_ERROR = 0.15, 0.04
_HOST_ERROR = 0.15  # of the host's part of it, whose time without the profiler is an estimate
_GUESS_ERROR = 0.25  # of the saving, where the trace did not say what something waited for
_NOTE_ON_GUESSES = (
    "The trace does not say what some waits were for, so the interval is wider. "
    "Record with `--nsys-arg=--cuda-event-trace=true` to know."
)
_NOTE_ON_PROFILER = (
    "These times include the profiler's own work on the host, of which the amount is unknown. "
    "`kpipe capture` gives the step without it."
)
_HOST_WITHOUT_PROFILER = 0.3  # at least this much of the host's time is left without a framework's profiler
# What a kernel draws above idle at full speed in a real step, as a share of the limit: on the tensor cores, and
# streaming over memory. Each is for the worst case, the likely one and the best.
_FULL_POWER_OF_PRODUCT, _FULL_POWER = (1.05, 0.85, 0.7), (0.8, 0.55, 0.45)
_RUN_ERROR_J, _POWER_ERROR = 0.05, 0.12  # of the joules after, and of those saved: a changed kernel's power is assumed
TABLES = [
    "step_events",
    "step_classes",
    "summary",
    "gpus",
    "kernels",
    "launches",
    "modules",
    "phases",
    "roofline",
    "loaders",
]
# Simulating every rank of a large job would take minutes. Of more than eight, only those that could set the pace are
# simulated. Among ranks that launch the same kernels, those are the first by critical path, GPU time and host time.
_EVENTS = """
WITH of_class AS (
    SELECT e.* FROM step_events e LEFT JOIN step_classes c USING (class_id)
    WHERE if($name IS NULL, is_main IS NOT false, name = $name AND NOT is_main)
),
loads AS (
    SELECT rank, gpu, bit_xor(DISTINCT kernel_id) AS program, count(DISTINCT step_id) AS sampled,
        sum(own_ns - tracing_ns) FILTER (critical) / greatest(1, sampled - 1) AS path_ns,
        sum(own_ns) FILTER (kind IN ('kernel', 'transfer', 'graph')) / sampled AS gpu_ns,
        sum(own_ns - tracing_ns) FILTER (kind IN ('host', 'launch')) / sampled AS host_ns
    FROM of_class GROUP BY rank, gpu
),
pacers AS (
    FROM loads QUALIFY count(*) OVER () <= 8
        OR row_number() OVER (PARTITION BY program ORDER BY path_ns DESC, rank, gpu) = 1
        OR row_number() OVER (PARTITION BY program ORDER BY gpu_ns DESC, rank, gpu) = 1
        OR row_number() OVER (PARTITION BY program ORDER BY host_ns DESC, rank, gpu) = 1
    ORDER BY path_ns DESC, rank, gpu LIMIT 32
)
SELECT e.*, operator_id, module_id, location, model_location, class_name, coalesce(sol_mem_ns, 0) AS memory_ns
FROM of_class e SEMI JOIN pacers USING (rank, gpu) LEFT JOIN (
    SELECT launch_id, operator_id, module_id, location, model_location FROM launches
    WHERE operator_id IS NOT NULL OR module_id IS NOT NULL OR coalesce(location, model_location) IS NOT NULL
) USING (launch_id)
    LEFT JOIN (SELECT module_id, class_name FROM modules) USING (module_id)
    LEFT JOIN (SELECT work_id, min(sol_mem_ns) AS sol_mem_ns FROM roofline GROUP BY work_id) USING (work_id)
ORDER BY rank, gpu, position
"""
_KERNELS = "SELECT kernel_id, name, category FROM kernels SEMI JOIN step_events USING (kernel_id)"
_LOADERS_PACES = "SELECT rank, work_ns / workers FROM loaders WHERE workers > 0 AND work_ns > 0"
_GPUS_IN_CLASS = """
SELECT g.*, framework, missing_ranks, idle_power_w, power_limit_w, c.plain_step_ns, 'corrected' AS plain_step_method,
    coalesce(c.plain_step_ns, c.step_ns) AS before_ns, coalesce(c.plain_step_energy_j, c.step_energy_j) AS before_j
FROM step_classes c JOIN summary USING (gpu) JOIN gpus g USING (gpu) WHERE c.name = ?
"""
_GPUS = """
SELECT *, coalesce(plain_step_ns, step_ns) AS before_ns,
    if(plain_step_ns IS NULL, step_energy_j, plain_step_energy_j) AS before_j
FROM summary JOIN gpus USING (gpu) WHERE steps > 0
"""


def _fitted_to(timeline: Timeline, step_ns: float) -> Timeline:
    """Scale the host's work so that the simulation takes as long as the step was measured to, as far as that can."""
    slowest, fastest, fitted = 2.0, 0.2, timeline
    if timeline.path_ns()["host"] < 0.05 * timeline.step_ns:
        return timeline
    for _ in range(10):
        factor, fitted = (slowest + fastest) / 2, timeline.copy()
        fitted.graph.own_ns[timeline.traced.where("kind", "host", "launch")] *= factor
        slowest, fastest = (factor, fastest) if fitted.step_ns > step_ns else (slowest, factor)
    return fitted


class Step:
    """The step of one class, by default the main one. Ranks go at the pace of the slowest, whose joules count."""

    def __init__(self, connection: Connection, class_name: str | None = None) -> None:
        self.connection, self.name = connection, f"step of the class {class_name}" if class_name else "step"
        self.is_main = class_name is None
        gpus = database.rows(connection, _GPUS_IN_CLASS, class_name) if class_name else database.rows(connection, _GPUS)
        by_gpu = {gpu["gpu"]: gpu for gpu in gpus}
        # A kernel's operator or the user may have decided its category.
        classes = {
            kernel_id: replace(classify(name), category=category)
            for kernel_id, name, category in connection.execute(_KERNELS).fetchall()
        }
        events, self.timelines = connection.sql(_EVENTS, params={"name": class_name}).to_arrow_table(), []
        firsts = np.flatnonzero(events["position"].to_numpy() == 0).tolist()
        for rows in (events[first:last] for first, last in pairwise([*firsts, len(events)])):
            if gpu := by_gpu.get(rows["gpu"][0].as_py()):
                timeline = Timeline(Traced(rows, classes), Graph.of(rows), gpu, np.zeros(len(rows), bool))
                is_measured = gpu["plain_step_method"] == "measured"
                self.timelines.append(_fitted_to(timeline, gpu["plain_step_ns"]) if is_measured else timeline)
        paces_ns = dict(connection.execute(_LOADERS_PACES).fetchall()) if self.is_main else {}
        for timeline in self.timelines:
            timeline.loader_pace_ns = min(paces_ns.get(timeline.traced["rank"][0], 0), timeline.step_ns)
        # Whether the cost of the profiler is unknown, and so still in the step.
        self.is_as_traced = any(timeline.gpu["plain_step_ns"] is None for timeline in self.timelines)

    @cached_property
    def slowest(self) -> Timeline:
        """The timeline that sets the pace now."""
        return max(self.timelines, key=lambda timeline: timeline.step_ns)

    @cached_property
    def framework(self) -> str:
        """As in `summary`. The runs of earlier releases do not have it."""
        is_pytorchs = self.slowest.traced.of_class("library", "pytorch", "inductor").any()
        return str(self.slowest.gpu["framework"] or ("pytorch" if is_pytorchs else "cuda"))

    @property
    def before_ns(self) -> float:
        """Its time now."""
        return float(self.slowest.gpu["before_ns"])

    def _changed(self, changes: Sequence[Change], case: Case) -> list[Timeline]:
        changed = [timeline.copy() for timeline in self.timelines]
        for timeline in changed:
            if case is Case.BEST:
                doubt_the_loader(timeline)
            for change in changes:
                change(timeline, case)
        return changed

    def _joules(self, changed: Sequence[Timeline], case: Case) -> float:
        """Each activity keeps its power above idle for its new duration, and the step's length costs idle power."""
        before, saved_ns = self.slowest, self._saved_ns(changed)
        after = changed[self.timelines.index(before)]
        joules, idle_w = before.gpu["before_j"], before.gpu["idle_power_w"]
        limit_w = before.gpu["power_limit_w"] or 0
        chosen = (
            before.simulation.is_timed & (before.graph.own_ns != 0) & before.traced.where("kind", "kernel", "graph")
        )
        before_s, after_s = before.graph.own_ns[chosen] / 1e9, after.graph.own_ns[chosen] / 1e9
        above_idle_j = (before.traced["energy_j"][chosen] - idle_w * before_s).clip(min=0)
        is_product = before.traced.of_class("category", "gemm")[chosen]
        at_full_power_j = limit_w * np.where(is_product, _FULL_POWER_OF_PRODUCT[case], _FULL_POWER[case]) * after_s
        least_j = np.minimum(above_idle_j, at_full_power_j) * after.same_work[chosen]
        kept_j = np.maximum(above_idle_j * after_s / before_s, least_j)
        joules -= (above_idle_j - kept_j).sum() / before.simulation.timed_steps
        before_w = 1e9 * before.gpu["before_j"] / before.gpu["before_ns"]
        least_w, most_w = min(idle_w, before_w), max(limit_w, before_w) if limit_w else math.inf
        step_s = (before.gpu["before_ns"] - saved_ns) / 1e9
        return float(min(max(joules - idle_w * saved_ns / 1e9, least_w * step_s), most_w * step_s))

    def _joules_with_interval(self, by_case: Mapping[Case, list[Timeline]], error_ns: float) -> list[float] | None:
        """Return the low end, the likely value and the high end. An error in the time costs idle power."""
        gpu = self.slowest.gpu
        if gpu["before_j"] is None or gpu["idle_power_w"] is None:
            return None
        joules = {case: self._joules(changed, case) for case, changed in by_case.items()}
        likely_j = joules[Case.LIKELY]
        error_j = math.hypot(
            _RUN_ERROR_J * likely_j, _POWER_ERROR * (gpu["before_j"] - likely_j), gpu["idle_power_w"] * error_ns / 1e9
        )
        low_j = max(likely_j / 4, likely_j - math.hypot(likely_j - min(joules.values()), error_j))
        return [low_j, likely_j, likely_j + math.hypot(max(joules.values()) - likely_j, error_j)]

    def _saved_ns(self, changed: Sequence[Timeline]) -> float:
        """The simulated steps are a sample, so the mean step saves the same share as they do."""
        scale = self.before_ns / self.slowest.step_ns
        return float(scale * (self.slowest.step_ns - max(each.step_ns for each in changed)))

    def likely_saving_ns(self, *changes: Change) -> float:
        """Return what some changes are likely to save together."""
        return self._saved_ns(self._changed(changes, Case.LIKELY)) if changes else 0

    def predict(self, changes: Sequence[Change]) -> Prediction:
        """Simulate the step with the changes, in the worst case, the likely one and the best."""
        by_case = {case: self._changed(changes, case) for case in Case}
        before_ns, likely, savings = self.before_ns, by_case[Case.LIKELY], list(map(self._saved_ns, by_case.values()))
        saved_ns = self._saved_ns(likely)
        after_ns, path = before_ns - saved_ns, max(likely, key=lambda each: each.step_ns).path_ns()

        on_host = (path["host"] + path["launch"]) / max(1, path.total())
        has_guesses = any(timeline.traced.where("guessed", True).any() for timeline in self.timelines)
        error_ns = math.hypot(
            _RUN_ERROR * after_ns,
            min(_CLOCK_ERROR * abs(saved_ns), _MOST_CLOCK_ERROR * after_ns),
            _HOST_ERROR * on_host * after_ns,
            _GUESS_ERROR * has_guesses * saved_ns,
        )
        profilers_ns = self.is_as_traced * (1 - _HOST_WITHOUT_PROFILER) * on_host * after_ns
        # Where the mean step is longer than the simulated ones, the change may leave that difference as it is.
        unexplained_ns = saved_ns * max(0, 1 - self.slowest.step_ns / before_ns)
        low_ns = after_ns - math.hypot(max(savings) - saved_ns, error_ns, profilers_ns)
        floor_ns = min(after_ns, max(max(each.floor_ns, each.loader_pace_ns) for each in likely))
        low_j, after_j, high_j = self._joules_with_interval(by_case, error_ns) or (None, None, None)
        return Prediction(
            before_ns=before_ns,
            after_ns=after_ns,
            main_after_ns=after_ns,
            after_low_ns=max(after_ns / 4, floor_ns, low_ns),
            after_high_ns=after_ns + math.hypot(saved_ns - min(savings), error_ns, unexplained_ns),
            before_j=self.slowest.gpu["before_j"],
            after_j=after_j,
            after_low_j=low_j,
            after_high_j=high_j,
            limit=max(path, key=path.__getitem__, default="kernel"),
            notes=[_NOTE_ON_GUESSES] * has_guesses + [_NOTE_ON_PROFILER] * self.is_as_traced,
        )
