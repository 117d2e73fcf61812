"""Prints the plan at the top of the screen, and the answer of `kpipe whatif`."""

from collections.abc import Callable

from kpipe.analysis.prediction.result import PeakPrediction, Prediction
from kpipe.core import units
from kpipe.core.database import Connection, Row
from kpipe.core.text import shortened
from kpipe.reporting import fix_words, step_words
from kpipe.reporting.terminal.console import Screen
from kpipe.reporting.terminal.sections import Section

_MOST_OTHERS = 3


def plan(connection: Connection, gpu: Row) -> Section:
    """Return the plan's section. Each further row gives a change its outcome and its code, or adds another fix."""
    changes, others = fix_words.plan(connection)
    heading = fix_words.where_it_ends(changes, gpu["has_other_classes"]) if changes else fix_words.why_none(connection)

    def show(screen: Screen, size: int) -> None:
        screen.line()
        screen.prose(heading, "bold" if changes else "")
        for number, change in enumerate(changes, 1):
            place = f" ({shortened(change['place'])})" if change["place"] else ""
            screen.prose(change["title"] + place, "bold", f"{number}. ", "   ")
            if number <= size:
                alone_ns = (
                    change["main_after_ns"] if gpu["has_other_classes"] and not fix_words.is_vague(change) else None
                )
                alone = f" The step by itself takes {units.duration(alone_ns)}." if alone_ns else ""
                last = f" {fix_words.next_limit(change)}" if number == len(changes) else ""
                screen.indented(change["outcome"] + alone + last)
                screen.indented(change["remedy"], "cyan")
        for fix in others[: max(0, size - len(changes))]:
            screen.prose(f"Not in the plan: {fix['title']}. {fix['outcome']}", later="   ")
            screen.indented(fix["remedy"], "cyan")

    return Section(show, len(changes) + min(len(others), _MOST_OTHERS), 1)


def _change(before: float, after: float, low: float, high: float, form: Callable[[float], str]) -> str:
    interval = units.between(low, high, form)
    if units.is_vague(after, low, high):
        return f"{form(before)} → {interval}"
    return f"{form(before)} → {form(after)} ({after / before - 1:+.0%}; {interval})"


def show_prediction(found: Prediction) -> None:
    """Print the step before and after."""
    screen = Screen()
    time = _change(found.before_ns, found.after_ns, found.after_low_ns, found.after_high_ns, units.duration)
    screen.line(f"One step: {time}", "bold")
    if found.before_j and found.after_j and found.after_low_j and found.after_high_j:
        energy = _change(found.before_j, found.after_j, found.after_low_j, found.after_high_j, units.joules)
        screen.line(f"Energy: {energy}")
    screen.line(f"Then {step_words.LIMITS[found.limit]} the limit.")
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
