"""Prints the fixes at the top of the screen, and the answer of `kpipe whatif`."""

from kpipe.analysis.prediction.result import Prediction
from kpipe.core import units
from kpipe.core.database import Connection, Row
from kpipe.core.text import shortened
from kpipe.reporting import fix_words, step_words
from kpipe.reporting.terminal.console import Screen

MOST_FIXES = 3


def show_fixes(screen: Screen, connection: Connection, gpu: Row) -> None:
    """Print the best fixes, each with what it saves, where to make it and how. Then say how far the step could go."""
    fixes = fix_words.fixes(connection)
    for fix in fixes[:MOST_FIXES]:
        place = fix["place"]
        screen.line()
        screen.line(f"{fix['position']}. {fix['title']}" + (f" ({shortened(place)})" if place else ""), "bold")
        screen.indented(fix["outcome"])
        screen.indented(fix["remedy"], "dim")
    lines = fix_words.together(connection)
    if fixes and gpu["has_other_classes"]:
        now = units.duration(fixes[0]["saved_ns"] + fixes[0]["after_ns"])
        lines.insert(0, f"These savings are for one step with its share of the other classes, which now takes {now}.")
    if fixes[MOST_FIXES:]:
        lines.append(f"Also in `fixes`: {', '.join(fix['code'] for fix in fixes[MOST_FIXES:])}.")
    if lines := [*lines, *step_words.floor(gpu)]:
        screen.line()
    for line in lines:
        screen.line(line)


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
