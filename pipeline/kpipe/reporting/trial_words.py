"""Puts what `kpipe tune` has found into words, for the screen and the page alike."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from kpipe.core import credentials, database, units
from kpipe.core.database import Connection, Row
from kpipe.store.run import Run

_CHOICES = {"same_numbers": "With the same numbers", "lower_precision": "With lower precision"}
_WIDE = 0.5  # an interval, as a share of the gain
_NEARLY_ALL, _SURE_ENOUGH, _LARGE_GAIN = 0.9, 1.05, 2
_STATUS = {"kept": "kept", "no_gain": "no gain", "differs": "rejected", "failed": "failed", "timed_out": "timed out"}


@dataclass
class Choice:
    """One of the best sets of changes."""

    headline: str
    details: list[str]
    lines: Sequence[Row]  # of `tuned_lines`, each with the words `where`
    command: str


def _errors(row: Row) -> str:
    names = [name for name in ("output", "gradient") if row[f"{name}_error"] is not None]
    return ", ".join(f"{name} {units.relative(row[f'{name}_error'])}" for name in names)


def _is_vague(row: Row) -> bool:
    return bool(row["step_high_ns"]) and units.is_vague(row["step_ns"], row["step_low_ns"], row["step_high_ns"])


def measured(row: Row) -> str:
    """Format a step with its interval. Where that is wide, the mean would claim too much and is left out."""
    step_ns, low_ns, high_ns = row["step_ns"], row["step_low_ns"], row["step_high_ns"]
    if not (step_ns and high_ns):
        return units.UNKNOWN
    return units.between(low_ns, high_ns) if _is_vague(row) else units.plus_minus(step_ns, low_ns, high_ns)


def trials(connection: Connection) -> list[Row]:
    """Return the rows of `trials`, each with its `measured` step, its `verdict` and words on its `results`."""
    rows = list[Row]()
    for row in database.rows(connection, "FROM trials"):
        results = (_errors(row) or "lower precision") if row["lowers_precision"] else "the same" * bool(_errors(row))
        words = {"measured": measured(row), "verdict": _STATUS[row["status"]], "results": results}
        rows.append({**row, **words} | ({"results": ""} if row["note"] else {}))
    return rows


def _details(row: Row, before: Row) -> list[str]:
    """The joules and the payback rest on the timed steps, so they are left out where those are vague."""
    details = []
    if row["step_energy_j"] and before["step_energy_j"] and not (_is_vague(row) or _is_vague(before)):
        details.append(f"{units.joules(before['step_energy_j'])} → {units.joules(row['step_energy_j'])}")
    if row["peak_memory_bytes"] and before["peak_memory_bytes"]:
        peaks = (units.scaled(each["peak_memory_bytes"], "B") for each in (before, row))
        details.append(f"{' → '.join(peaks)} at the peak")
    if row["output_error"] or row["gradient_error"]:
        details.append(f"off by: {_errors(row)}")
        if row["choice"] == "same_numbers" and row["output_spread"]:
            details.append(f"rounding alone moves the output by {units.relative(row['output_spread'])}")
    if row["payback_steps"]:
        payback = "" if _is_vague(row) else f", and pays after {units.count(int(row['payback_steps']), 'step')}"
        details.append(f"compiling takes {units.duration(row['warm_up_ns'])}{payback}")
    return details


def _gain(row: Row) -> str:
    """Where the gain is small or its interval wide, the mean would claim too much and is left out."""
    speedup, low, high = row["speedup"], max(1, row["speedup_low"]), row["speedup_high"]
    if max(high / speedup, speedup / row["speedup_low"]) <= _SURE_ENOUGH:
        return f"{speedup:.2f} times as fast"
    if speedup >= _LARGE_GAIN and high - low <= _WIDE * (speedup - 1):
        return f"{speedup:.1f} times as fast ({low:.1f} to {high:.1f})"
    return f"{low:.2f} to {high:.2f} times as fast"


def workload(run: Run) -> str:
    """Return the command that a run recorded, or a word that stands for it."""
    return shlex.join(credentials.masked_command(run.manifest["command"] or ["COMMAND"]))


def choices(run: Run, connection: Connection) -> list[Choice]:
    """Return the choices that win something, first that with the same numbers."""
    rows = {row["choice"]: row for row in database.rows(connection, "FROM tuned")}
    found = []
    for name in (name for name in _CHOICES if name in rows):
        row, before = rows[name], rows["unchanged"]
        lines = [
            {**line, "where": f"{line['placement']} {'at ' * line['placement'].startswith('in ')}{line['location']}"}
            if line["location"]
            else {
                **line,
                "where": line["placement"] if line["placement"].startswith("in ") else "where the model is made",
            }
            for line in database.rows(connection, "FROM tuned_lines WHERE choice = ?", name)
        ]
        flag = " --lower-precision" * (name == "lower_precision")
        command = f"kpipe run {shlex.quote(str(run.path))}{flag} -- {workload(run)}"
        found.append(Choice(f"{_CHOICES[name]}: {measured(row)}, {_gain(row)}", _details(row, before), lines, command))
    return found


def headline(connection: Connection, lead: str = "One step in the trials") -> str:
    """Return the sentence on the unchanged step. The default `lead` tells it from the trace's step."""
    (before,) = database.rows(connection, "FROM tuned WHERE choice = 'unchanged'")
    (others,) = database.rows(connection, "SELECT list(choice) AS names FROM tuned")
    is_timed = before["step_high_ns"] is not None
    step = f"{lead}: {measured(before)} as it is, measured." if is_timed else "Too few steps were timed."
    if is_timed and before["time_share"] < _NEARLY_ALL:
        step += f" Steps of other kinds took {units.percent(1 - before['time_share'])} of the time, and were not timed."
    statuses = {row["status"] for row in database.rows(connection, "SELECT status FROM trials")}
    which = " that keeps the numbers" if len(others["names"]) > 1 or "differs" in statuses else ""
    none = f"No change{which} {'proved faster in the time allowed' if 'timed_out' in statuses else 'was faster'}."
    return step if "same_numbers" in others["names"] or not is_timed else f"{step} {none}"
