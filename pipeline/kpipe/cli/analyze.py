"""The command `kpipe analyze`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument

from kpipe import api
from kpipe.analysis.keywords import AnalysisKeywords
from kpipe.cli import shared


@shared.with_options(AnalysisKeywords)
def analyze(
    files: Annotated[
        list[Path],
        Argument(metavar="FILE...", help="Traces, counters and power logs, a folder of traces, or a run folder."),
    ],
    **options: Any,
) -> None:
    """Turn Nsight reports, PyTorch traces and power logs into tables.

    Files may come in any order and are told apart by content. Given a run folder, this analyses it again.

    Example: kpipe analyze train.nsys-rep train.ncu-rep power.csv --range step
    """
    api.analyze(files, show=True, **options)
