"""Prints the trials of `kpipe tune`, and the lines to paste."""

from kpipe.core import units
from kpipe.core.database import Connection, Row
from kpipe.reporting import trial_words
from kpipe.reporting.terminal.columns import Column, figure, show_rows, text
from kpipe.reporting.terminal.console import Screen
from kpipe.store.run import Run

_COLUMNS = [
    figure("", "position"),
    text("Change", "title"),
    figure("Before", "before_ns", units.duration),
    figure("Predicted", "predicted_ns", units.duration),
    Column("Measured", "step_ns", trial_words.measured),
    text("", "verdict"),
    text("Results", "results"),
]


def _show_choice(screen: Screen, choice: trial_words.Choice) -> None:
    screen.line()
    screen.line(choice.headline, "bold")
    screen.parts(choice.details, "dim")
    width = max((len(line["where"]) for line in choice.lines), default=0)
    for line in choice.lines:
        for number, code in enumerate(line["snippet"].splitlines()):
            screen.line(f"  {'' if number else line['where']:{width}}  {code}")
    screen.line(f"Or with no edit: {choice.command}", "dim")


def show(screen: Screen, run: Run, connection: Connection, trials: list[Row]) -> None:
    """Print the step as it is, each trial, and the best changes."""
    screen.line(trial_words.headline(connection), "bold")
    show_rows(screen, trials, _COLUMNS)
    for trial in (trial for trial in trials if trial["note"]):
        screen.indented(f"{trial['position']}: {trial['note']}", "dim")
    for choice in trial_words.choices(run, connection):
        _show_choice(screen, choice)
