"""Prints the plan at the top of the screen, and the answer of `kpipe whatif`."""

from kpipe.analysis.prediction.result import PeakPrediction, Prediction
from kpipe.core import units
from kpipe.core.database import Connection, Row
from kpipe.core.text import shortened
from kpipe.reporting import fix_words, step_words
from kpipe.reporting.terminal.console import Screen

MOST_IN_FULL = 4


def _where_it_ends(plan: list[Row], gpu: Row) -> list[str]:
    now_ns, last, lines = plan[0]["saved_ns"] + plan[0]["after_ns"], plan[-1], []
    if len(plan) > 1:
        after, times = units.duration(last["after_ns"]), now_ns / last["after_ns"]
        lines.append(f"The plan takes the step from {units.duration(now_ns)} to {after}, {times:.1f} times as fast.")
    if gpu["has_other_classes"]:
        now = units.duration(now_ns)
        lines.append(f"These times are for one step with its share of the other classes, which now takes {now}.")
    return lines


def show_plan(screen: Screen, connection: Connection, gpu: Row) -> None:
    """Print the changes in their order, each with its outcome, where to make it and how. Then say where they end."""
    plan = fix_words.plan(connection)
    for change in plan:
        place = change["place"]
        screen.line()
        screen.line(f"{change['position']}. {change['title']}" + (f" ({shortened(place)})" if place else ""), "bold")
        alone_ns = change["main_after_ns"] if gpu["has_other_classes"] else None
        screen.indented(
            change["outcome"] + (f" The step by itself takes {units.duration(alone_ns)}." if alone_ns else "")
        )
        if change["position"] <= MOST_IN_FULL:
            screen.indented(change["remedy"], "dim")
    if lines := [*(_where_it_ends(plan, gpu) if plan else []), *step_words.floor(gpu)]:
        screen.line()
    for line in lines:
        screen.line(line)
    planned = {(change["code"], change["title"]) for change in plan}
    others = [fix for fix in fix_words.fixes(connection) if (fix["code"], fix["title"]) not in planned]
    for fix in others[: max(1, MOST_IN_FULL - len(plan))]:
        screen.line(f"Not in the plan: {fix['title']}. By itself it saves {units.duration(fix['saved_ns'])}.")
        screen.indented(fix["remedy"], "dim")


def show_prediction(found: Prediction) -> None:
    """Print the step before and after."""
    screen = Screen()
    before, after = units.duration(found.before_ns), units.duration(found.after_ns)
    change = (
        f"{found.after_ns / found.before_ns - 1:+.0%}; {fix_words.interval(found.after_low_ns, found.after_high_ns)}"
    )
    screen.line(f"One step: {before} → {after} ({change})", "bold")
    if found.before_j and found.after_j and found.after_low_j and found.after_high_j:
        interval = fix_words.joules_between(found.after_low_j, found.after_high_j)
        change = f"{found.after_j / found.before_j - 1:+.0%}; {interval}"
        screen.line(f"Energy: {units.joules(found.before_j)} → {units.joules(found.after_j)} ({change})")
    screen.line(f"Then {fix_words.LIMITS[found.limit]} the limit.")
    for option, words in found.matched.items():
        screen.line(f"{shortened(option)} matched {words}.")
    for note in found.notes:
        screen.line(note, "dim")


def show_peak(found: PeakPrediction) -> None:
    """Print the peak of memory before and after."""
    screen = Screen()
    before, after = (units.scaled(each, "B") for each in (found.before_peak_bytes, found.after_peak_bytes))
    screen.line(f"Tensors at the peak: {before} → {after}", "bold")
    for note in found.notes:
        screen.line(note)
