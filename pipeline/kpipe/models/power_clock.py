"""Puts every power reading on the run's clock."""

from typing import Any

import numpy as np
import pyarrow as pa

from kpipe.errors import Finding
from kpipe.models.workspace import Array, Workspace, groups, model

_DAY_NS = 86400 * 10**9
_SMALLEST_STEP_NS = 300_000_000  # of those that a log does not declare


def _find_steps(time: Array, value: Array, series: dict[str, Array]) -> list[tuple[int, int]]:
    """(row, size) of each step of the wall clock in one card's log, which is in the order it was written."""
    if "clock_step_s" in series:
        return [(int(row), round(value[row] * 1e9)) for row in series["clock_step_s"]]
    polled = next(
        (
            series[name]
            for name in ("instant_power_w", "energy_j", "average_power_w", "sampled_power_w")
            if name in series
        ),
        None,
    )
    if polled is None or len(polled) < 4:
        return []
    gaps = np.diff(time[polled])
    period = int(np.median(gaps))
    steps = [(int(polled[i + 1]), int(gaps[i]) - period) for i in np.flatnonzero(gaps < -_SMALLEST_STEP_NS)]
    # A step forward looks like a hole in the log, except that the energy counter did not move through it.
    counter = series.get("energy_j", polled[:0])
    if len(counter) > 4 and "gap" not in series:
        waits, joules = np.diff(time[counter]), np.diff(value[counter])
        usual = np.median(waits)
        lowest_w = np.percentile(joules[joules > 0], 10) / usual if (joules > 0).any() else 0
        for i in np.flatnonzero((waits > 2 * usual + _SMALLEST_STEP_NS) & (joules >= 0)):
            nearby = np.median(joules[max(0, i - 3) : i + 4])
            if joules[i] < 0.5 * lowest_w * waits[i] or joules[i] < 1.5 * nearby:
                steps.append((int(counter[i + 1]), int(waits[i] - usual)))
    return sorted(steps)


def _undo_steps(time: Array, series: dict[str, Array], steps: list[tuple[int, int]], epoch_ns: int | None) -> Array:
    """Times as the clock would have run without its steps, from the moment at which the trace read it."""
    repaired, before = time.copy(), 0
    reference, settled = 0, epoch_ns is None
    for row, size in steps:
        # The trace read the clock before this step if the log had passed that time by then.
        settled = settled or time[row] - size >= (epoch_ns or 0)
        before += size
        reference = reference if settled else before
        for rows in series.values():
            # The driver's samples arrive in batches, so their jump is near that row and not always at it.
            gaps = np.diff(time[rows])
            usual = np.median(gaps) if len(gaps) else 0
            jumps = np.flatnonzero(np.abs(gaps - usual - size) < 0.3 * abs(size)) + 1
            nearby = [jump for jump in jumps if abs(rows[jump] - row) < 200]
            first = min(nearby, key=lambda jump: abs(rows[jump] - row)) if nearby else np.searchsorted(rows, row)
            repaired[rows[first:]] -= size
    return repaired + reference


def _origin(space: Workspace, source: dict[str, Any], trace: dict[str, Any] | None, first: int) -> int | None:
    """What the log's clock read at the run's time 0, if that can be known."""
    clock = source["power_clock"]
    if clock == "trace":
        return -int(source["shift_ns"])
    if trace is None:
        return first
    offset = round((space.options.power_offset_s or 0) * 1e9)
    zone = 0 if clock == "unix" else trace["utc_offset_s"]
    if clock != "log" and trace["epoch_ns"] is not None and zone is not None:
        origin = int(trace["epoch_ns"] - trace["shift_ns"] + zone * 10**9)
        return origin - offset + (round((first - origin) / _DAY_NS) * _DAY_NS if clock == "day" else 0)
    if space.options.power_offset_s is not None:
        return first - offset
    lacking = f"{source['label']} has no timestamps" if clock == "log" else "The trace does not say when it began"
    remedy = "Give the time of the log's first reading, in seconds on the trace's clock, with --power-offset."
    space.findings.append(Finding("power_unaligned", "warning", f"{lacking}, so the two cannot be aligned.", remedy))
    return None


@model(needs="_power _sources _cards", makes="_readings")
def align_power(space: Workspace) -> None:
    names = [name for (name,) in space.rows("SELECT DISTINCT signal FROM _power ORDER BY 1")]
    space.put("_signals", signal=pa.array(names, pa.string()), number=np.arange(len(names)))
    source, gpu, time, value, text = space.arrays(
        "SELECT source, gpu, time_ns, value, hash(signal) FROM _power WHERE gpu IS NOT NULL"
    )
    (hashes,) = space.arrays("SELECT hash(signal) FROM _signals")
    signal = np.argsort(hashes)[np.searchsorted(np.sort(hashes), text)]
    sources = space.records("FROM _sources")
    hosts = dict(space.rows("SELECT gpu, host FROM _cards"))
    traces = [each for each in sources if each["kind"] == "trace"]
    usable = np.ones(len(time), bool)
    origins: dict[str, int] = {}
    for number, rows in sorted(groups(source).items(), key=lambda item: time[item[1]].min()):
        trace = max(
            traces, key=lambda each: (each["host"] == hosts[gpu[rows[0]]], bool(each["epoch_ns"])), default=None
        )
        stepped = []
        for mine in groups(gpu[rows]).values():
            mine = rows[mine]
            series = {names[code]: each for code, each in groups(signal[mine]).items()}
            if steps := _find_steps(time[mine], value[mine], series):
                epoch = trace["epoch_ns"] if trace and sources[number]["power_clock"] == "unix" else None
                time[mine], stepped = _undo_steps(time[mine], series, steps, epoch), steps
        if stepped:
            sizes = ", ".join(f"{size / 1e9:+.2f} s" for _, size in stepped[:5])
            message = f"The wall clock stepped ({sizes}) while {sources[number]['label']} was written; that was undone."
            space.findings.append(Finding("clock_stepped", "info", message, "Nothing to do."))
        first = int(time[rows].min())
        origin = _origin(
            space, sources[number], trace, first if trace else origins.setdefault(sources[number]["power_clock"], first)
        )
        usable[rows] = origin is not None
        time[rows] -= origin or 0
    space.put(
        "_readings",
        source=source[usable],
        gpu=gpu[usable],
        time_ns=time[usable],
        signal=pa.array(names, pa.string()).take(pa.array(signal[usable])),
        value=value[usable],
    )
