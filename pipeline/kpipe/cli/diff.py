"""The command `kpipe diff`."""

import json
from dataclasses import asdict
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from kpipe import api
from kpipe.core.progress import say

GATE_FAILED = 3


class Format(StrEnum):
    """The forms in which a comparison can be printed."""

    table = "table"
    markdown = "markdown"
    json = "json"


def diff(
    a: Annotated[Path, Argument(metavar="A", help="The earlier run.")],
    b: Annotated[Path, Argument(metavar="B", help="The run to judge.")],
    step: Annotated[
        str | None, Option(metavar="NAME", help="The range that is one step; by default it is found.")
    ] = None,
    fail_over: Annotated[
        str | None, Option(metavar="PERCENT", help="Exit 3 if the time, or one kernel's duration, rose by more.")
    ] = None,
    fail_over_energy: Annotated[
        str | None, Option(metavar="PERCENT", help="Exit 3 if the energy rose by more.")
    ] = None,
    fail_over_memory: Annotated[
        str | None, Option(metavar="PERCENT", help="Exit 3 if the peak of memory rose by more.")
    ] = None,
    form: Annotated[Format, Option("--format", help="How to print it.")] = Format.table,
    page: Annotated[Path | None, Option(metavar="FILE", help="Also write it as an HTML page.")] = None,
) -> None:
    """Explain what changed between two runs, for one steady step, by phase, kernel and cause.

    Example: kpipe diff reports/before reports/after --fail-over 5%
    """
    from kpipe.reporting.terminal import comparison

    found = api.diff(
        a,
        b,
        step=step,
        fail_over=fail_over,
        fail_over_energy=fail_over_energy,
        fail_over_memory=fail_over_memory,
        page=page,
    )
    if form == Format.json:
        print(json.dumps(asdict(found) | {"changed": found.changed}, indent=1), flush=True)
    else:
        comparison.show(found, as_markdown=form == Format.markdown)
    for message in found.warnings:
        say(f"warning: {message}")
    for message in found.failures:
        say(f"failed: {message}")
    raise Exit(GATE_FAILED if found.failures else 0)
