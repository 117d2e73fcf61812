"""Gathers all that the page says of one run: a view for each of its notable ranks, and what they share."""

import shlex
from dataclasses import dataclass
from typing import Any

from kpipe.core import credentials, database
from kpipe.core.database import Connection, Row
from kpipe.reporting import finding_words, fix_words, step_words, trial_words
from kpipe.reporting.html import breakdown, memory, overview, timeline
from kpipe.reporting.html.scope import Scope
from kpipe.reporting.phase_tree import phase_tree
from kpipe.store import catalogue
from kpipe.store.query import answer, querying
from kpipe.store.run import Run

MOST_VIEWS = 8
_MOST_PHASES, _MOST_IDLE_ROWS, _MOST_ROWS, _MOST_FINDINGS = 200, 12, 1024, 100
_ROOM_IN_VIEWS = 3  # up to this many views each have all the room that a single one has
# The findings that say what a run lacks. They stand at the top, in place of the charts that cannot be drawn.
_LACKS = {
    "no_trace", "no_steps", "no_kernels", "no_power", "no_counters", "no_flop_counters", "no_dram_counters",
    "counters_unmatched", "too_short_for_sensor", "power_misses_trace", "power_unaligned", "power_other_card",
}  # fmt: skip
_PHASE_COLUMNS = "text level path instances step_ns step_busy_ns step_energy_j busy_ns energy_j peak_utilisation"
_RANKS = """
SELECT rank, ranks.gpu, host, step_ns, step_busy_ns, compute_ns, hidden_ns, exposed_ns, wait_ns, wait_energy_j,
    if(is_straggler, 'straggler', NULL) AS note
FROM ranks JOIN summary USING (gpu) ORDER BY is_straggler DESC, rank LIMIT ?
"""
_BENCHMARKS = """
SELECT operator, shape, dtype, power_limit_w, status, latency_ns, efficiency, bound, power_w, energy_j
FROM benchmarks LIMIT ?
"""
_KERNEL_NAMES = "SELECT kernel_id, label, category, name FROM kernels WHERE kernel_id IN (SELECT unnest(?::BIGINT[]))"


@dataclass
class Content:
    """One run. The template reads `words`, and the scripts read `data`."""

    words: dict[str, Any]
    data: dict[str, Any]


def _title(summary: Row) -> str:
    rank = "" if summary.get("rank") is None else f"Rank {summary['rank']}, "
    host = f" on {summary['host']}" if summary.get("host") else ""
    note = " (straggler)" if summary.get("is_straggler") else " (typical)" if summary.get("is_typical") else ""
    return f"{rank}GPU {summary.get('gpu', 0)}{host}{note}"


def _lines(connection: Connection, summary: Row) -> list[str]:
    """Return the lines that head a view, the first of which is its headline."""
    if not summary:
        return []
    whole_run = [*step_words.whole_time(summary), *step_words.whole_energy(summary)]
    if not summary["steps"]:
        return [" · ".join(parts) for parts in (whole_run, [summary["name"] or ""]) if any(parts)]
    lines = [
        step_words.headline(summary),
        step_words.items(summary),
        step_words.cost(connection, summary),
        [*filter(None, [summary["name"]]), step_words.how_found(summary), *step_words.spread(summary)],
        step_words.classes(connection, summary),
        step_words.floor(summary),
        [f"Whole run: {whole_run[0]}", *whole_run[1:]],
    ]
    return [" · ".join(parts) for parts in lines if parts]


def _view(scope: Scope, summary: Row, fixes: list[Row]) -> dict[str, Any]:
    modules, module_of = breakdown.modules(scope)
    phases = phase_tree(scope.connection, scope.most(_MOST_PHASES), scope.where)[0] if scope.rank is not None else []
    return breakdown.data(scope, module_of) | {
        "key": f"{scope.rank or 0}.{scope.gpu or 0}",
        "has_steps": bool(summary.get("steps")),
        "modules": modules,
        "module_of_fix": {fix["code"]: module_of.get(fix["module_id"]) for fix in fixes},
        "memory": memory.data(scope, module_of),
        "overview": overview.data(scope, summary),
        "timelines": timeline.data(scope, summary, module_of),
        "idle": answer(scope.connection, "idle_by_phase", _MOST_IDLE_ROWS, where=scope.on_gpu),
        "phases": [{name: phase[name] for name in _PHASE_COLUMNS.split()} for phase in phases],
    }


def _kernel_ids(views: list[dict[str, Any]], *others: list[Row]) -> list[int]:
    """Return the kernels that the page mentions anywhere."""
    tables = [*others, *(view[name] for view in views for name in ("kernels", "leaves", "points"))]
    lanes = [lane for view in views for shown in view["timelines"] for lane in shown.lanes if lane.kind == "stream"]
    found = {row["kernel_id"] for table in tables for row in table} | {
        event[4] for lane in lanes for event in lane.events
    }
    return sorted(found - {None})


def gather(run: Run, room: float, most_views: int = MOST_VIEWS) -> Content:
    """Read a run. `room` is below 1 where the page would otherwise be too large."""
    with querying([run]) as connection:
        connection.execute(catalogue.macros())
        summaries = answer(connection, "notable_ranks") or [{}]
        first, *others = summaries[:most_views]
        shown = [first, *sorted(others, key=lambda each: (each["rank"] or 0, each["gpu"]))]
        each_room, fixes = room * min(1, _ROOM_IN_VIEWS / len(shown)), fix_words.fixes(connection)
        views = [_view(Scope(connection, each.get("rank"), each.get("gpu"), each_room), each, fixes) for each in shown]
        findings = finding_words.folded(database.rows(connection, "FROM findings"), MOST_VIEWS)
        findings = sorted(findings, key=lambda each: each["code"] not in _LACKS)[:_MOST_FINDINGS]
        leads = [] if first.get("steps") else answer(connection, "fix_first")
        words = {
            "name": run.name,
            "manifest": run.manifest,
            "command": shlex.join(credentials.masked_command(run.manifest["command"] or [])),
            "views": [{"title": _title(each), "lines": _lines(connection, each)} for each in shown],
            "rank_count": len(summaries),
            "has_steps": bool(first.get("steps")),
            "fixes": fixes,
            "together": fix_words.together(connection),
            "trials": (tried := trial_words.trials(connection)),
            "tuned": trial_words.headline(connection) if tried else None,
            "choices": trial_words.choices(run, connection),
            "leads": leads,
            "lacks": list({each["message"]: each for each in findings if each["code"] in _LACKS}.values()),
            "findings": [each for each in findings if each["code"] not in _LACKS],
            "best_limits": answer(connection, "best_power_limits"),
        }
        data = {
            "views": views,
            "fixes": fixes,
            "names": database.rows(connection, _KERNEL_NAMES, _kernel_ids(views, fixes, leads)),
            "ranks": database.rows(connection, _RANKS, _MOST_ROWS) if len(summaries) > 1 else [],
            "benchmarks": database.rows(connection, _BENCHMARKS, _MOST_ROWS),
        }
    return Content(words, data)
