"""Finds each GPU's energy, divides it among the GPU's activities, and stores the result."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from kpipe.analysis.activity_columns import END_NS, GPU, KERNEL_ID, START_NS
from kpipe.analysis.attribution.labels import LABELS
from kpipe.analysis.attribution.nvtx import SELECTED
from kpipe.analysis.energy import alignment, closure, constants, fit, power_model, priors, total
from kpipe.analysis.energy.observation import observe
from kpipe.analysis.energy.sensor import Response, Series
from kpipe.analysis.energy.signals import logged_limit_w, read_signals, sustained_above_limit_w
from kpipe.analysis.merge.gpus import RunGpu
from kpipe.analysis.merge.inputs import INPUTS
from kpipe.analysis.merge.parts import PART_GPUS
from kpipe.analysis.merge.power_clock import READINGS
from kpipe.analysis.roofline.ceilings import calibration_for
from kpipe.analysis.steps.detection import STEADY
from kpipe.analysis.timeline.intervals import IntervalUnion
from kpipe.analysis.timeline.occupancy import activities_by_gpu
from kpipe.core.arrays import Array
from kpipe.core.memory import side_by_side
from kpipe.engine.context import Context
from kpipe.engine.declarations import Column, Table, node

ENERGY_J = Column("energy_j", np.float64, "Its part of the GPU's energy.")
IDLE_BEFORE_J = Column("idle_before_j", np.float64, "The energy of all the GPU's idle time up to its start.")
LOW_FACTOR = Column("low_factor", np.float32, "The lower end of its 90% interval, as a multiple of its energy.")
HIGH_FACTOR = Column("high_factor", np.float32, "The upper end, likewise.")
METHOD = Column("method", np.int8, "What decided its energy, where it has any.", members=fit.Method)

_FEWEST_SMS = 40  # for a GPU of which the trace does not say
_ALIKE_UNSEEN = 0.02  # signals that miss less of a log's span than this count as whole
_EDGE_PERIODS = 0.3  # the standard error that the two ends of a log add, in periods


@dataclass
class GpuEnergy:
    """One GPU's energy over its span, and how it was found. The public table `summary` explains most fields."""

    gpu: int
    source: str
    energy_j: float | None = None
    margin: float | None = None  # half the width of the 90% interval, as a share
    start_ns: int | None = None  # the span, only where there is no trace
    end_ns: int | None = None
    measurable_ns: float | None = None  # the shortest stretch that the sensor can measure by itself
    idle_w: float | None = None
    idle_method: str | None = None
    idle_low_factor: float | None = None
    idle_high_factor: float | None = None
    lag_ns: float | None = None
    decay_ns: float | None = None
    response_source: str | None = None
    model_source: str | None = None
    replay_closure: float | None = None


GPU_ENERGY = Table("_gpu_energy", GpuEnergy)


@dataclass
class _Divided:
    picked: Array | slice
    group: Array
    division: fit.Division


def _log_alone(context: Context, gpu: int, signals: Sequence[Series]) -> GpuEnergy:
    """Return the energy of a GPU that has no trace. Its span is the log's."""
    first, last = min(series.time[0] for series in signals), max(series.time[-1] for series in signals)
    if context.options.start_ns is not None:
        first = max(first, context.options.start_ns)
    if context.options.end_ns is not None:
        last = min(last, context.options.end_ns)

    def unseen(series: Series) -> float:
        seen_ns = np.diff(np.clip(series.time, first, last))[~series.holes].sum()
        return float(1 - seen_ns / max(last - first, 1))

    best = min(signals, key=lambda series: max(_ALIKE_UNSEEN, unseen(series)))
    row = GpuEnergy(gpu, best.signal, start_ns=round(first), end_ns=round(max(first, last)))
    if unseen(best) > constants.MOST_MISSING:
        context.report("power_mostly_gaps", gpu=gpu, missing=unseen(best))
        return row
    error = np.hypot(constants.SENSOR_GAIN_ERROR + unseen(best) / 2, _EDGE_PERIODS * best.period_ns / (last - first))
    joules = best.integral(first, last)
    whole = total.Total(best, joules, joules * float(error))
    if joules <= 0 or not total.cross_check(whole, signals, first, last, gpu, context.findings):
        return row
    return replace(row, energy_j=joules, margin=whole.margin)


def _within_limit(context: Context, gpu: int) -> list[Series]:
    """Return the GPU's signals, less those that show more power than its limit allows."""
    limit_w, possible = logged_limit_w(context, gpu), []
    for series in read_signals(context, gpu):
        if watts := sustained_above_limit_w(series, limit_w):
            context.report("power_above_limit", gpu=gpu, signal=series.signal, watts=watts, limit_w=limit_w)
        else:
            possible.append(series)
    return possible


class _TracedGpu:
    """A GPU that has both activities and power readings."""

    def __init__(self, context: Context, gpu: RunGpu, signals: Sequence[Series]) -> None:
        self._context, self._gpu = context, gpu
        self._readings = f"FROM _readings WHERE gpu = {gpu.gpu} AND signal"
        ((self._start, self._end, opened, closed, self._traced_processes),) = context.tuples(
            "SELECT min(start_ns), max(end_ns), min(recorded_from_ns), max(recorded_to_ns), count(*)"
            f" FROM _process_spans WHERE gpu = {gpu.gpu}"
        )
        self._recorded = opened, max(self._end, closed or self._end)
        calibration = calibration_for(gpu, context.options.calibrations)
        self._calibrated = Response(**calibration["sensor"]) if calibration and "sensor" in calibration else None
        self._signals = [
            replace(series, response=self._calibrated) if series.is_buffer and self._calibrated else series
            for series in signals
        ]

    def _is_mig(self) -> bool:
        return bool(self._context.value(f"SELECT count(*) {self._readings} = 'mig_enabled' AND value > 0"))

    def _other_processes(self) -> int:
        """Return how many processes outside the trace held the GPU, before the workload began or while it ran."""
        ((before, during),) = self._context.tuples(
            "SELECT arg_min(value, time_ns) FILTER (time_ns < 0),"
            f" median(value) FILTER (time_ns BETWEEN {self._start} AND {self._end})"
            f" {self._readings} = 'compute_processes'"
        )
        return math.ceil(max(before or 0, (during or 0) - self._traced_processes))

    def _series_for_fit(self, of_total: Series) -> Series:
        """The counter is the better total, but readings that vary faster say more about single kernels."""
        if not of_total.is_counter:
            return of_total
        half_ns = (self._end - self._start) / 2
        covering = (each for each in self._signals if each.missing_ns(self._start, self._end) <= half_ns)
        return next((series for series in covering if not series.is_counter), of_total)

    def _response_source(self, was_fitted: bool, series: Series) -> str:
        if was_fitted:
            return "run"
        return "calibration" if self._calibrated and series.is_buffer else "default"

    def _load(self, picked: Array | slice) -> alignment.Load:
        context = self._context
        fills_gpu = context.column(priors.BLOCKS, picked) >= (self._gpu.sm_count or _FEWEST_SMS) / 2
        (collectives,) = context.arrays("SELECT kernel_id FROM _labels WHERE is_collective")
        if len(collectives):
            fills_gpu &= ~np.isin(context.column(KERNEL_ID, picked), collectives)
        start, end = context.column(START_NS, picked), context.column(END_NS, picked)
        return alignment.Load(
            IntervalUnion(start, end), IntervalUnion(start[fills_gpu], end[fills_gpu]), self._recorded
        )

    def _drop_misplaced_logs(self, picked: Array | slice, limit_w: float | None) -> None:
        """Leave out each log that does not go with the trace. A log is judged by its best signal of power."""
        context, load, inputs = self._context, self._load(picked), self._context.read(INPUTS)
        busy_elsewhere_w = constants.BUSY_ELSEWHERE_OF_LIMIT * (limit_w or math.inf)  # that has a finding of its own
        for number in sorted({number for series in self._signals for number in series.inputs}):
            own = (series for series in self._signals if series.inputs == {number})
            series = min(own, key=lambda series: series.is_counter, default=None)
            if series is None:
                continue
            which = {"gpu": self._gpu.gpu, "input": inputs[number].label}
            is_own = context.options.power_shares_clock and inputs[number].power_clock == "unix"
            if inputs[number].kind == "power" and not is_own and (off_ns := alignment.offset_ns(load, series)):
                offset_s = off_ns / 1e9 + (context.options.power_offset_s or 0)
                context.report("power_shifted", **which, shift_s=-off_ns / 1e9, offset_s=offset_s)
            elif (watts := alignment.power_without_rise(load, series, limit_w)) and watts < busy_elsewhere_w:
                context.report("power_does_not_rise", **which, watts=watts)
            else:
                continue
            self._signals = [series for series in self._signals if number not in series.inputs]

    def _narrowed_to_cut(self, picked: Array | slice) -> Array | slice:
        """If no log covers all activities, go on with those in the time that the run's cuts keep."""
        context = self._context
        negligible_ns = constants.NEGLIGIBLY_MISSING * (self._end - self._start)
        is_kept = context.column(SELECTED, picked)
        is_covered = any(series.missing_ns(self._start, self._end) <= negligible_ns for series in self._signals)
        if is_covered or is_kept.all() or not is_kept.any():
            return picked
        first, last = np.flatnonzero(is_kept)[[0, -1]]
        picked = np.arange(context.activity_count)[picked][first : last + 1]
        self._start, self._end = int(context.column(START_NS, picked)[0]), int(context.column(END_NS, picked).max())
        self._recorded = self._start, self._end
        return picked

    def divide(self, picked: Array | slice) -> tuple[GpuEnergy, _Divided] | None:
        """Return its energy and how that divides, or None after a finding that says why it is unknown."""
        context, gpu = self._context, self._gpu.gpu
        if self._is_mig():
            context.report("mig_shares_sensor", gpu=gpu)
            return None
        known_limit_w = logged_limit_w(context, gpu)
        self._drop_misplaced_logs(picked, known_limit_w)
        if not self._signals:
            return None
        picked = self._narrowed_to_cut(picked)
        whole = total.of_span(self._signals, self._start, self._end, gpu, context.findings)
        others = self._other_processes()
        if others:
            context.report("card_shared", gpu=gpu, processes=others)
        if whole is None:
            return None

        series = self._series_for_fit(whole.series)
        limit_w = known_limit_w or constants.LIMIT_OVER_HIGHEST_READINGS * float(np.percentile(series.watts, 99))
        model = power_model.model_for(self._gpu, context.options.calibrations, limit_w)
        activities = priors.grouped_activities(context, picked)
        prior, seen = side_by_side(
            context.activity_count,
            lambda: priors.prior(context, self._gpu, picked, activities, model),
            lambda: observe(activities, series, self._recorded),
        )
        division = fit.divide(activities, prior, seen, whole.joules, whole.error_j)
        closed = closure.check(context, gpu, picked, activities, prior, division) if prior.is_replayed.any() else None
        if closed:
            division = closure.widened(division, closed)

        # NVML may hide other processes, as in a container, but their power shows.
        share = constants.BUSY_ELSEWHERE_OF_LIMIT_IF_SHARED if others else constants.BUSY_ELSEWHERE_OF_LIMIT
        highest_idle_w = max(constants.BUSY_ELSEWHERE_TIMES_IDLE * model.idle_w, share * model.limit_w)
        if (others or known_limit_w) and (division.idle_w or 0) > highest_idle_w:
            context.report("card_busy_elsewhere", gpu=gpu, idle_w=division.idle_w)
            return None
        row = GpuEnergy(
            gpu,
            source=whole.series.signal,
            energy_j=whole.joules,
            margin=whole.margin,
            measurable_ns=series.measurable_ns,
            idle_w=division.idle_w,
            idle_method=fit.Method(division.method[-1]).name.lower(),
            idle_low_factor=division.low_factor[-1],
            idle_high_factor=division.high_factor[-1],
            lag_ns=seen.series.response.lag_ns,
            decay_ns=seen.series.response.decay_ns,
            response_source=self._response_source(seen.response_fitted, series),
            model_source=model.source,
            replay_closure=closed,
        )
        return row, _Divided(picked, activities.group, division)


def _put_columns(context: Context, gpus: Sequence[_Divided]) -> None:
    for column in ENERGY_J, IDLE_BEFORE_J, LOW_FACTOR, HIGH_FACTOR, METHOD:
        values = np.full(context.activity_count, fit.Method.MEASURED if column is METHOD else np.nan, column.dtype)
        for gpu in gpus:
            found = getattr(gpu.division, column.name).astype(column.dtype, copy=False)
            values[gpu.picked] = found if column in (ENERGY_J, IDLE_BEFORE_J) else found[gpu.group]
        context.put_column(column, values)


@node(
    "energy fit",
    reads=[GPU, PART_GPUS, INPUTS, LABELS, KERNEL_ID, SELECTED, STEADY, READINGS, "_process_spans", *priors.READS],
    makes=[ENERGY_J, IDLE_BEFORE_J, LOW_FACTOR, HIGH_FACTOR, METHOD, GPU_ENERGY],
)
def divide_energy(context: Context) -> None:
    """Go through the GPUs that have power readings."""
    picks = activities_by_gpu(context)
    rows, divided = [], []
    for gpu in context.read(PART_GPUS):
        signals = _within_limit(context, gpu.gpu) if gpu.chosen else []
        if not signals:
            continue
        if gpu.gpu not in picks:
            rows.append(_log_alone(context, gpu.gpu, signals))
        elif found := _TracedGpu(context, gpu, signals).divide(picks[gpu.gpu]):
            rows.append(found[0])
            divided.append(found[1])
    _put_columns(context, divided)
    context.write(GPU_ENERGY, rows)
