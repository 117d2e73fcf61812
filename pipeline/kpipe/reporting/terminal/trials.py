"""Prints the trials of `kpipe tune`, and the lines to paste."""

from functools import partial

from kpipe.core import units
from kpipe.core.database import Connection, Row
from kpipe.reporting import trial_words
from kpipe.reporting.terminal.columns import Column, figure, show_rows, text
from kpipe.reporting.terminal.console import Screen
from kpipe.reporting.terminal.sections import Section, fixed
from kpipe.store.run import Run

_COLUMNS = [
    figure("", "position"),
    text("Change", "title"),
    Column("On", "base_position", lambda row: str(row["base_position"] or "")),
    figure("Before", "before_ns", units.duration),
    figure("Predicted", "predicted_ns", units.duration),
    Column("Measured", "step_ns", trial_words.measured),
    text("", "verdict"),
    Column("Results", "results", lambda row: row["results"].replace("gradient", "grad"), is_numeric=False),
]


def _show_choice(choice: trial_words.Choice, screen: Screen) -> None:
    screen.line()
    screen.line(choice.headline, "bold")
    screen.parts(choice.details, "dim")
    width = max((len(line["where"]) for line in choice.lines), default=0)
    for line in choice.lines:
        for number, code in enumerate(line["snippet"].splitlines()):
            screen.line(f"  {'' if number else line['where']:{width}}  {code}", "cyan")
    screen.line(f"Or with no edit: {choice.command}", "dim")


def _show_trials(screen: Screen, trials: list[Row], size: int) -> None:
    """Where not all fit, the kept ones come first, and then those that went wrong."""
    shown = sorted(trials, key=lambda trial: (trial["status"] != "kept", trial["status"] == "no_gain"))[:size]
    shown.sort(key=lambda trial: trial["position"])
    show_rows(screen, shown, _COLUMNS, len(trials), "trials")
    for trial in (trial for trial in shown if trial["note"]):
        screen.indented(f"{trial['position']}: {trial['note']}", "dim")


def sections(run: Run, connection: Connection, headline: str, trials: list[Row]) -> list[Section]:
    """Return the step as it is, the trials that are given, and the best changes."""
    return [
        fixed(lambda screen: screen.prose(headline, "bold")),
        Section(lambda screen, size: _show_trials(screen, trials, size), len(trials)),
        *(fixed(partial(_show_choice, choice)) for choice in trial_words.choices(run, connection)),
    ]
