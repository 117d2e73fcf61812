"""The report: one HTML file that needs no network."""

import gzip
import json
import math
import shlex
from importlib.resources import files
from typing import Any

import jinja2
from markupsafe import Markup

from kpipe import units
from kpipe.database import Connection
from kpipe.store import schema
from kpipe.store.run import Run, querying, records
from kpipe.views import benchmarks, chart_data, columns, digest, terminal

MOST_ROWS, MOST_PHASES, MOST_FINDINGS, LONGEST_TEXT = 500, 200, 100, 300

_TABLES = {
    "kernels": "label category launches total_ns time_share median_ns min_ns max_ns name",
    "roofline": "label gpu launches duration_ns headroom_ns efficiency bound note pipe flops_per_s bytes_per_s"
    " intensity work_source",
    "energy": "label gpu energy_j energy_low_j energy_high_j energy_share power_w energy_per_launch_j"
    " gflop_per_j method",
    "ranks": "rank host gpu compute_ns hidden_ns exposed_ns wait_ns wait_energy_j is_straggler clock_method",
    "benchmarks": "operator shape dtype power_limit_w status latency_ns efficiency bound power_w energy_j",
}
_ADVICE = {
    "compute": "It is compute-bound, on the {pipe} pipe",
    "memory": "It is memory-bound: fuse it with its neighbours, or move fewer bytes",
    "latency": "It is far below both roofs: give it more parallel work, or fuse it",
    "issue": "Instructions limit it, more than either roof: vectorise it, or simplify its indexing",
}


def _tidy(value: Any) -> Any:
    """Short enough for a page, and within what JSON can hold."""
    if isinstance(value, dict):
        return {key: _tidy(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_tidy(item) for item in value]
    if isinstance(value, str):
        return terminal.printable(value[:LONGEST_TEXT]) + "…" * (len(value) > LONGEST_TEXT)
    if value is None or isinstance(value, int):
        return value
    return float(f"{value:.9g}") if math.isfinite(value) else None


def _first_fixes(connection: Connection, findings: list[columns.Row]) -> list[columns.Row]:
    """Kernels and findings in one list, by the time at stake."""
    fixes = [
        {"ns": each["at_stake_ns"], "subject": None, "text": each["message"], "advice": each["remedy"]}
        for each in findings
        if each["at_stake_ns"] and each["code"] != "issue_bound"
    ]
    kernels = records(connection, f"{digest.KERNELS} LIMIT 3")
    for row in (row for row in kernels if row["headroom_ns"]):
        text = (
            f"takes {units.duration(row['total_ns'])} in {units.count(row['launches'], 'launch')} and runs at "
            f"{units.percent(row['efficiency'])} of its roof. "
            f"At the roof it would save {units.duration(row['headroom_ns'])}."
        )
        bound = "issue" if "issue" in (row["bound"] or "") else (row["bound"] or "latency").partition(" ")[0]
        advice = _ADVICE[bound].format(pipe=row["pipe"]) + "."
        fixes.append({"ns": row["headroom_ns"], "subject": row["label"], "text": text, "advice": advice})
    fixes = sorted(fixes, key=lambda fix: -fix["ns"])[:6]
    if kernels and kernels[0]["headroom_ns"] is None and kernels[0]["total_ns"]:
        top = kernels[0]
        text = f"takes the most time: {units.duration(top['total_ns'])} ({units.percent(top['time_share'])})."
        fixes.append(
            {
                "ns": None,
                "subject": top["label"],
                "text": text,
                "advice": "How much of it could be saved is unknown without counters.",
            }
        )
    return fixes


def _tables(connection: Connection) -> list[columns.Row]:
    found = []
    for name, wanted in _TABLES.items():
        meanings = {column.name: column.meaning for column in schema.table(name).columns}
        rows = connection.execute(f"SELECT {', '.join(wanted.split())} FROM {name} LIMIT {MOST_ROWS}").fetchall()
        total = connection.execute(f"SELECT count(*) FROM {name}").fetchall()[0][0]
        if total > (name == "ranks"):
            found.append(
                {"name": name, "columns": [[c, meanings[c]] for c in wanted.split()], "rows": rows, "total": total}
            )
    return found


def _asset(name: str) -> str:
    content = (files("kpipe.views") / "assets" / name).read_bytes()
    return (gzip.decompress(content) if name.endswith(".gz") else content).decode()


def render(run: Run) -> str:
    with querying([run]) as connection:
        findings = records(connection, f"FROM findings LIMIT {MOST_FINDINGS}")
        phases, phase_count = digest.phase_tree(connection, MOST_PHASES)
        data = {
            "roofline": chart_data.roofline(connection),
            "timeline": chart_data.timeline(connection),
            "energy": chart_data.energy(connection),
            "idle": chart_data.idle(connection),
            "tables": _tables(connection),
        }
        values = {
            "cards": digest.cards(connection),
            "fixes": _first_fixes(connection, findings),
            "best_limits": records(connection, benchmarks.BEST_LIMITS),
        }

    environment = jinja2.Environment(
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: value if isinstance(value, Markup) else terminal.printable(str(value)[:2000]),
    )
    environment.filters |= {"duration": units.duration, "percent": units.percent, "watts": units.watts}
    environment.filters |= {"scaled": units.scaled, "joules": columns.joules, "thousands": "{:,}".format}
    # No < in the data, so that no name can end the script element or begin a comment in it.
    as_json = json.dumps(_tidy(data), separators=(",", ":")).replace("<", "\\u003c")
    return environment.from_string(_asset("page.html")).render(
        name=run.name,
        manifest=run.manifest,
        command=shlex.join(run.manifest["command"] or []),
        findings=findings,
        phases=phases,
        phase_count=phase_count,
        data=data,
        as_json=Markup(as_json),
        asset=lambda name: Markup(_asset(name)),
        **values,
    )
