from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from kpipe.cli import shared


def analyze(
    files: Annotated[list[Path], Argument(metavar="FILE...", help="Traces, counters and power logs, or a run folder.")],
    output: shared.Output = None,
    ranges: shared.Ranges = None,
    start: shared.Start = None,
    end: shared.End = None,
    gpus: Annotated[
        str | None, Option(metavar="LIST", help="Keep only these cards: numbers in the run, or UUIDs.")
    ] = None,
    uncut: Annotated[
        bool, Option("--uncut", help="Drop the run's earlier --range, --start, --end and --gpus.")
    ] = False,
    dtype: shared.Dtype = None,
    causal: shared.Causal = None,
    peaks: shared.Peaks = None,
    categories: shared.Categories = None,
    power_offset: Annotated[
        float | None, Option(metavar="SECONDS", help="Add this to a power log's times; with none, when it began.")
    ] = None,
    power_interval: Annotated[
        float | None, Option(metavar="SECONDS", help="Time between the readings of a log without timestamps.")
    ] = None,
    number_format: Annotated[
        str | None, Option(metavar="point|comma", help="The decimal mark, where a CSV file leaves it open.")
    ] = None,
    report: shared.Report = True,
    jobs: Annotated[int | None, Option("--jobs", "-j", min=1, metavar="N", help="Inputs to read at once.")] = None,
    memory_limit: Annotated[
        str | None, Option(metavar="SIZE", help="DuckDB's memory, such as 1GB; the rest spills.")
    ] = None,
    scheduler: Annotated[str | None, Option(metavar="ADDRESS", help="Read the inputs on this Dask cluster.")] = None,
) -> None:
    """Turn Nsight reports and power logs into tables.

    Files may come in any order and are told apart by content. Given a run folder, this analyses it again.

    Example: kpipe analyze train.nsys-rep train.ncu-rep power.csv --range step
    """
    arguments = dict(locals())
    shared.tune_for_analysis(spare_memory=not memory_limit)
    from kpipe.views import screen
    from kpipe.workflows import analysis

    screen.show(analysis.analyze(arguments.pop("files"), **arguments))
