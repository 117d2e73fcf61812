"""The command `kpipe whatif`."""

import json
from dataclasses import asdict
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from kpipe import api
from kpipe.core.errors import KpipeError


class Format(StrEnum):
    """The forms in which a prediction can be printed."""

    table = "table"
    json = "json"


def _factors(flag: str, given: list[str] | None) -> dict[str, float]:
    factors = {}
    for text in given or []:
        name, _, factor = text.rpartition("=")
        try:
            factors[name] = float(factor.strip().rstrip("xX×"))
        except ValueError as error:
            raise KpipeError(f"{flag} takes a name and a factor, as in NAME=1.5, not {text!r}") from error
    return factors


def whatif(
    run: Annotated[Path, Argument(metavar="RUN", help="A run folder.")],
    graphs: Annotated[bool, Option("--graphs", help="Launch the step as CUDA graphs.")] = False,
    no_sync: Annotated[bool, Option("--no-sync", help="Do not wait for the GPU.")] = False,
    speedups: Annotated[
        list[str] | None,
        Option(
            "--speedup", metavar="PATTERN=FACTOR", help="Make a phase, module, operator, category or kernel faster."
        ),
    ] = None,
    host_speedups: Annotated[
        list[str] | None,
        Option("--host-speedup", metavar="PHASE=FACTOR", help="Make the host's work in a phase faster."),
    ] = None,
    fixes: Annotated[list[str] | None, Option("--fix", metavar="CODE", help="Make this change of `fixes`.")] = None,
    batch_times: Annotated[
        float | None, Option(metavar="FACTOR", help="Predict the peak of memory with this many times the batch.")
    ] = None,
    form: Annotated[Format, Option("--format", help="How to print it.")] = Format.table,
) -> None:
    """Predict one steady step, with no profiler, after all these changes together. Options can be repeated.

    Example: kpipe whatif reports/train --no-sync --speedup gemm=2
    """
    from kpipe.reporting.terminal import predictions

    changes: dict[str, Any] = {
        "graphs": graphs,
        "no_sync": no_sync,
        "speedups": _factors("--speedup", speedups),
        "host_speedups": _factors("--host-speedup", host_speedups),
        "fixes": fixes,
        "batch_times": batch_times,
    }
    found = api.whatif(run, **changes)
    if form == Format.json:
        print(json.dumps(asdict(found), indent=1))
    elif batch_times is None:
        predictions.show_prediction(found)
    else:
        predictions.show_peak(found)
