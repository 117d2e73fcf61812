"""Gathers all that the page says of one run: a view for each notable rank and class of steps, and what they share."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from kpipe.core import credentials, database
from kpipe.core.database import Connection, Row
from kpipe.reporting import finding_words, fix_words, step_words, trial_words
from kpipe.reporting.html import breakdown, heading, host, memory, overview, timeline
from kpipe.reporting.html.changes import Changes
from kpipe.reporting.html.payload import Benchmark, Change, KernelName, Phase, Rank, RunData, View
from kpipe.reporting.html.scope import MAIN_CLASS, Scope, typed
from kpipe.reporting.phase_tree import phase_tree, weighty_phases
from kpipe.store import catalogue
from kpipe.store.query import answer, querying
from kpipe.store.run import Run

MOST_RANKS, _MOST_OTHER_CLASSES = 8, 3
_MOST_PHASES, _MOST_ROWS, _MOST_FINDINGS = 200, 1024, 100
_ROOM_IN_VIEWS = 3  # up to this many views each have all the room that a single one has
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
    data: RunData


def _view(connection: Connection, summary: Row, step_class: Row | None, room: float, changes: Sequence[Row]) -> View:
    rank, gpu, has_steps = summary.get("rank"), summary.get("gpu"), bool(summary.get("steps"))
    scope = Scope(connection, rank, gpu, step_class["class_id"] if step_class else MAIN_CLASS, has_steps, room)
    breakdown.tally(scope)
    modules, scope.module_of = breakdown.modules(scope)
    has_phases = rank is not None and not step_class
    phases = phase_tree(weighty_phases(connection, scope.most(_MOST_PHASES), scope.where)) if has_phases else []
    member, timelines = f"{rank or 0}.{gpu or 0}", timeline.data(scope, summary)
    return View(
        **breakdown.data(scope),
        key=f"{member}.{scope.class_key}" if step_class else member,
        member=member,
        class_key=scope.class_key,
        per=heading.per(summary, step_class),
        has_steps=has_steps,
        modules=modules,
        module_of_change={
            each["key"]: scope.module_of[each["module_id"]] for each in changes if each["module_id"] in scope.module_of
        },
        host=host.places(scope),
        memory=memory.data(scope),
        overview=overview.data(scope, summary, timelines),
        timelines=timelines,
        idle=host.idle(scope),
        phases=typed(Phase, phases),
    )


def _kernel_ids(views: Sequence[View], others: Sequence[Row]) -> list[int]:
    """Return the kernels that the page mentions anywhere."""
    rows: list[Row] = [*others]
    for view in views:
        rows += [*view["kernels"], *view["leaves"], *view["points"]]
        rows += [event for shown in view["timelines"] for lane in shown["lanes"] for event in lane["events"]]
    return sorted({row["kernel_id"] for row in rows} - {None})


def _classes(connection: Connection, summary: Row) -> list[Row]:
    """Return a rank's classes of steps with the main one first, or none if it has only that."""
    where = f"gpu = {summary['gpu']} AND rank = {summary['rank']}" if summary.get("rank") is not None else "false"
    rows = database.rows(connection, f"FROM step_classes WHERE {where} ORDER BY is_main DESC, time_share DESC")
    return rows if len(rows) > 1 else []


def _about_changes(run: Run, connection: Connection, summary: Row, changes: Changes) -> dict[str, Any]:
    plan = changes.plan
    return {
        "changes": changes,
        "plan": plan
        and f"{fix_words.where_it_ends(plan, summary['has_other_classes'])}. {fix_words.next_limit(plan[-1])}",
        "why_none": fix_words.why_none(connection) if summary.get("steps") and not plan else None,
        "tuned": trial_words.headline(connection) if changes.trials else None,
        "choices": trial_words.choices(run, connection),
        "leads": [] if summary.get("steps") else answer(connection, "fix_first"),
        "best_limits": answer(connection, "best_power_limits"),
    }


def gather(run: Run, room: float, one_view: bool = False) -> Content:
    """Read a run. `room` is below 1 where the page would otherwise be too large."""
    with querying([run]) as connection:
        connection.execute(catalogue.macros())
        summaries = answer(connection, "notable_ranks") or [{}]
        first, *others = summaries[: 1 if one_view else MOST_RANKS]
        classes, changes = _classes(connection, first), Changes.of(connection)
        shown: list[tuple[Row, Row | None]] = [(first, None)]
        shown += [] if one_view else [(first, each) for each in classes[1 : 1 + _MOST_OTHER_CLASSES]]
        shown += [(each, None) for each in sorted(others, key=lambda each: (each["rank"] or 0, each["gpu"]))]
        each_room = room * min(1, _ROOM_IN_VIEWS / len(shown))
        views = [_view(connection, summary, step_class, each_room, changes.all) for summary, step_class in shown]

        findings = finding_words.folded(database.rows(connection, "FROM findings"))
        lacks = list({each["message"]: each for each in findings if each["code"] in heading.LACKS}.values())
        of_member = {view["class_key"]: view["key"] for view in views if view["member"] == views[0]["member"]}
        words: dict[str, Any] = _about_changes(run, connection, first, changes) | {
            "name": run.name,
            "manifest": run.manifest,
            "command": shlex.join(credentials.masked_command(run.manifest["command"] or [])),
            "job": " · ".join(step_words.job(connection)),
            "views": [
                {
                    "title": heading.title(summary, step_class, len(summaries) > 1),
                    "lines": heading.lines(connection, summary, step_class),
                    "lacks": heading.lacks(summary, [each["code"] for each in lacks]),
                }
                for summary, step_class in shown
            ],
            "rank_count": len(summaries),
            "ranks_shown": 1 + len(others),
            "classes": [
                {
                    **each,
                    "view": None if one_view else of_member.get(MAIN_CLASS if each["is_main"] else each["class_id"]),
                }
                for each in classes
            ],
            "lacks": lacks[:_MOST_FINDINGS],
            "findings": [each for each in findings if each["code"] not in heading.LACKS][:_MOST_FINDINGS],
        }
        mentioned = _kernel_ids(views, [*changes.all, *words["leads"]])
        data = RunData(
            views=views,
            changes=typed(Change, changes.all),
            names=typed(KernelName, database.rows(connection, _KERNEL_NAMES, mentioned)),
            ranks=typed(Rank, database.rows(connection, _RANKS, _MOST_ROWS) if len(summaries) > 1 else []),
            benchmarks=typed(Benchmark, database.rows(connection, _BENCHMARKS, _MOST_ROWS)),
        )
    return Content(words, data)
