"""Puts every power reading on the run's clock.

A log is stamped with the wall clock, which NTP may step while it is written. Repeated rows are dropped, and steps are
told from rows that are merely out of order, and undone. The trace says what the wall clock read when it began, and that
places the log.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from kpipe.analysis.merge.gpus import GPUS
from kpipe.analysis.merge.inputs import INPUTS, RunInput
from kpipe.analysis.merge.parts import PART_GPUS
from kpipe.core import database
from kpipe.core.arrays import Array, groups
from kpipe.engine.context import Context
from kpipe.engine.declarations import Table, node

_DAY_NS = 86400 * 10**9
_SMALLEST_STEP_NS = 300_000_000  # a smaller step that the log does not declare looks like a late reading
_STEADILY_POLLED = ["instant_power_w", "energy_j", "average_power_w", "sampled_power_w"]  # the steadiest first
_FEWEST_READINGS = 4
_NEARBY_ROWS = 200  # a batch of the driver's samples is logged within this many rows of the step
_JUMP_TOLERANCE = 0.3  # of the step's size
_MOST_STEPS = 20  # a log whose times fall more often is out of order
_LONGEST_PAUSE_NS = 600 * 10**9  # between two logs in one file. A change of the time zone is longer
_MOSTLY = 0.7
_AGREEING = 0.3  # of the readings' standard deviation
_MOST_LISTED = 5

Signals = dict[str, Array]  # for each signal of one GPU's log: its rows, in the order in which they were written


@dataclass
class Reading:
    """One reading of a GPU's sensors, on the run's clock."""

    input: int
    gpu: int
    time_ns: int
    signal: str
    value: float


READINGS = Table("_readings", Reading)


@dataclass(frozen=True, order=True)
class _Step:
    row: int  # the first reading after it
    size_ns: int


def _forward_steps(time: Array, value: Array, counter: Array) -> list[_Step]:
    """Find steps forward. They look like holes in the log, except that the energy counter did not move through them."""
    waits, joules = np.diff(time[counter]), np.diff(value[counter])
    usual_wait = np.median(waits)
    lowest_rate = np.percentile(joules[joules > 0], 10) / usual_wait if (joules > 0).any() else 0
    steps = []
    for hole in np.flatnonzero((waits > 2 * usual_wait + _SMALLEST_STEP_NS) & (joules >= 0)):
        is_below_idle = joules[hole] < 0.5 * lowest_rate * waits[hole]
        is_like_its_neighbours = joules[hole] < 1.5 * np.median(joules[max(0, hole - 3) : hole + 4])
        if is_below_idle or is_like_its_neighbours:
            steps.append(_Step(int(counter[hole + 1]), int(waits[hole] - usual_wait)))
    return steps


def _is_step_back(time: Array, value: Array, at: int, period: float) -> bool:
    """Say whether the clock was set back after the reading `at`, where the times fall.

    Rows that are only out of order fill holes in one another's times, but after a step a stretch of time is logged
    twice. So it is where two logs of the same time were put into one file, and there the readings agree.
    """
    first, last = time[at + 1], time[at]
    if last - first > np.ptp(time[: at + 1]) + np.ptp(time[at + 1 :]) + period:
        # The two parts share no time. They are two logs in the wrong order if they meet, and else the step was long.
        return bool(time[: at + 1].min() - time[at + 1 :].max() > _LONGEST_PAUSE_NS)
    earlier, later = slice(0, at + 1), slice(at + 1, None)
    first, last = max(first, time[earlier].min()), min(last, time[later].max())
    before, after = ((time[part] >= first) & (time[part] <= last) for part in (earlier, later))
    if last <= first or min(before.sum(), after.sum()) < _MOSTLY * (last - first) / period:
        return False
    again = np.interp(time[later][after], time[earlier][before], value[earlier][before])
    return bool(np.abs(again - value[later][after]).mean() >= _AGREEING * np.std(value[later][after]))


def _backward_steps(time: Array, value: Array, signals: Signals, polled: Array) -> list[_Step]:
    waits = np.diff(time[polled])
    falls = np.flatnonzero(waits < -_SMALLEST_STEP_NS)
    if len(falls) > _MOST_STEPS:
        return []
    counter = signals.get("energy_j", polled[:0])
    period = int(np.median(waits))

    def is_step(at: int) -> bool:
        after = int(np.searchsorted(counter, polled[at + 1]))
        if 1 < after < len(counter) - 1:  # the counter knows the true order: it goes on rising through a step
            return bool((np.diff(value[counter[after - 2 : after + 2]]) >= 0).all())
        return _is_step_back(time[polled], value[polled], at, period)

    return [_Step(int(polled[at + 1]), int(waits[at]) - period) for at in falls.tolist() if period > 0 and is_step(at)]


def _find_steps(time: Array, value: Array, signals: Signals) -> list[_Step]:
    """Return the steps of the wall clock in one GPU's log. kpipe's own sampler declares them."""
    if "clock_step_s" in signals:
        return [_Step(int(row), round(value[row] * 1e9)) for row in signals["clock_step_s"]]
    polled = next((signals[name] for name in _STEADILY_POLLED if name in signals), None)
    if polled is None or len(polled) < _FEWEST_READINGS:
        return []
    steps = _backward_steps(time, value, signals, polled)
    counter = signals.get("energy_j", polled[:0])
    is_in_order = steps or (np.diff(time[counter]) >= 0).all()
    if len(counter) > _FEWEST_READINGS and "gap" not in signals and is_in_order:
        steps += _forward_steps(time, value, counter)
    return sorted(steps)


def _without_repeats(rows: Array, *columns: Array) -> Array:
    """Of rows that are the same in all columns, keep the first."""
    order = np.lexsort([column[rows] for column in columns])
    is_repeat = np.logical_and.reduce([np.diff(column[rows][order]) == 0 for column in columns])
    return np.asarray(np.delete(rows, order[1:][is_repeat]))


def _first_after(step: _Step, time: Array, rows: Array) -> int:
    """Return the position, among one signal's rows, of its first reading after a step.

    The driver's samples arrive in batches, so their times jump near the step's row and not always at it.
    """
    waits = np.diff(time[rows])
    usual_wait = np.median(waits) if len(waits) else 0
    jumps = np.flatnonzero(np.abs(waits - usual_wait - step.size_ns) < _JUMP_TOLERANCE * abs(step.size_ns)) + 1
    nearby = [jump for jump in jumps if abs(rows[jump] - step.row) < _NEARBY_ROWS]
    if nearby:
        return int(min(nearby, key=lambda jump: abs(rows[jump] - step.row)))
    return int(np.searchsorted(rows, step.row))


def _undo_steps(time: Array, signals: Signals, steps: Sequence[_Step], epoch_ns: int | None) -> Array:
    """Return the times as the clock would have run without steps, from the moment at which the trace read it."""
    repaired = time.copy()
    for step in steps:
        for rows in signals.values():
            repaired[rows[_first_after(step, time, rows) :]] -= step.size_ns
    # The trace's own reading of the clock includes the steps that came before it.
    for step in steps:
        if epoch_ns is None or time[step.row] - step.size_ns >= epoch_ns:
            break
        repaired += step.size_ns
    return repaired


def _origin(context: Context, log: RunInput, trace: RunInput | None, first_ns: int) -> int | None:
    """Return what the log's clock read at the run's time 0, or None if that cannot be known."""
    if log.power_clock == "trace":
        return -log.shift_ns
    if trace is None:
        return first_ns
    offset_ns = round((context.options.power_offset_s or 0) * 1e9)
    zone_s = 0 if log.power_clock == "unix" else trace.utc_offset_s
    if log.power_clock != "log" and trace.epoch_ns is not None and zone_s is not None:
        origin = trace.epoch_ns - trace.shift_ns + zone_s * 10**9
        if log.power_clock == "day":
            origin += round((first_ns - origin) / _DAY_NS) * _DAY_NS
        return origin - offset_ns
    if context.options.power_offset_s is not None:
        return first_ns - offset_ns
    context.report("power_without_times" if log.power_clock == "log" else "trace_without_epoch", input=log.label)
    return None


@node("power alignment", reads=["_power", INPUTS, GPUS, PART_GPUS], makes=[READINGS], in_parts=True)
def align_power(context: Context) -> None:
    """Repair each log's clock and move it to the run's. A log that cannot be placed is left out."""
    names = [name for (name,) in context.tuples("SELECT DISTINCT signal FROM _power ORDER BY 1")]
    position = f"list_position([{', '.join(map(database.literal, names))}]::VARCHAR[], signal) - 1"
    source, gpu, time, value, signal = context.arrays(
        f"SELECT input, gpu, time_ns, value, {position} FROM _power WHERE gpu IS NOT NULL"
    )
    inputs, gpus = context.read(INPUTS), context.read(GPUS)
    traces = [each for each in inputs if each.kind == "trace"]
    is_placed = np.zeros(len(time), bool)
    earliest: dict[str, int] = {}  # with no trace, the logs on one kind of clock count from the first of them
    for number, rows in sorted(groups(source).items(), key=lambda item: time[item[1]].min()):
        rows = _without_repeats(rows, gpu, signal, time, value)
        log, host = inputs[number], gpus[gpu[rows[0]]].host
        trace = max(traces, key=lambda each: (each.host == host, bool(each.epoch_ns)), default=None)
        epoch_ns = trace.epoch_ns if trace and log.power_clock == "unix" else None
        undone: list[_Step] = []
        for positions in groups(gpu[rows]).values():
            of_gpu = rows[positions]
            signals = {names[code]: each for code, each in groups(signal[of_gpu]).items()}
            steps = _find_steps(time[of_gpu], value[of_gpu], signals)
            if steps:
                time[of_gpu] = _undo_steps(time[of_gpu], signals, steps, epoch_ns)
                undone = steps
        if undone:
            sizes = ", ".join(f"{step.size_ns / 1e9:+.2f} s" for step in undone[:_MOST_LISTED])
            context.report("clock_stepped", input=log.label, sizes=sizes)
        first_ns = int(time[rows].min())
        origin = _origin(context, log, trace, first_ns if trace else earliest.setdefault(log.power_clock, first_ns))
        is_placed[rows] = origin is not None
        time[rows] -= origin or 0
    is_placed &= np.isin(gpu, [each.gpu for each in context.read(PART_GPUS)])
    context.write_arrays(
        READINGS,
        input=source[is_placed],
        gpu=gpu[is_placed],
        time_ns=time[is_placed],
        signal=pa.array(names, pa.string()).take(pa.array(signal[is_placed])),
        value=value[is_placed],
    )
