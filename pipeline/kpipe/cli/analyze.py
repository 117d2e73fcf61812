"""The command `kpipe analyze`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from kpipe import api
from kpipe.cli import shared


def analyze(
    files: Annotated[
        list[Path],
        Argument(metavar="FILE...", help="Traces, counters and power logs, a folder of traces, or a run folder."),
    ],
    output: shared.Output = None,
    ranges: shared.Ranges = None,
    start: shared.Start = None,
    end: shared.End = None,
    gpus: Annotated[
        str | None, Option(metavar="LIST", help="Keep only these GPUs: numbers in the run, or UUIDs.")
    ] = None,
    uncut: Annotated[
        bool, Option("--uncut", help="Drop the run's earlier --range, --start, --end and --gpus.")
    ] = False,
    step: shared.Step = None,
    items: shared.Items = None,
    price_per_gpu_hour: shared.PricePerGpuHour = None,
    price_per_kwh: shared.PricePerKwh = None,
    dtype: shared.Dtype = None,
    causal: shared.Causal = None,
    peaks: shared.Peaks = None,
    categories: shared.Categories = None,
    formulas: shared.Formulas = None,
    power_offset: Annotated[
        float | None, Option(metavar="SECONDS", help="Add this to a power log's times; with none, when it began.")
    ] = None,
    power_interval: Annotated[
        float | None, Option(metavar="SECONDS", help="Time between the readings of a log without timestamps.")
    ] = None,
    power_gpus: Annotated[
        int | None, Option(metavar="N", help="How many GPUs take turns in a power log that does not name them.")
    ] = None,
    power_columns: Annotated[
        str | None,
        Option(
            metavar="ROLE=COLUMN,…", help="A power log's columns, by heading or number, as in time=ts,power=3,gpu=id."
        ),
    ] = None,
    number_format: Annotated[
        str | None, Option(metavar="point|comma", help="The decimal mark, where a CSV file leaves it open.")
    ] = None,
    report: shared.Report = True,
    jobs: Annotated[
        int | None,
        Option("--jobs", "-j", min=1, metavar="N", help="Inputs to read, and parts of a job to analyse, at once."),
    ] = None,
    memory_limit: Annotated[
        str | None, Option(metavar="SIZE", help="DuckDB's memory, by default 1.2GB or more; the rest spills.")
    ] = None,
    scheduler: Annotated[str | None, Option(metavar="ADDRESS", help="Do the work on this Dask cluster.")] = None,
) -> None:
    """Turn Nsight reports, PyTorch traces and power logs into tables.

    Files may come in any order and are told apart by content. Given a run folder, this analyses it again.

    Example: kpipe analyze train.nsys-rep train.ncu-rep power.csv --range step
    """
    api.analyze(
        files,
        output=output,
        ranges=ranges,
        start=start,
        end=end,
        gpus=gpus,
        uncut=uncut,
        step=step,
        items=items,
        price_per_gpu_hour=price_per_gpu_hour,
        price_per_kwh=price_per_kwh,
        dtype=dtype,
        causal=causal,
        peaks=peaks,
        categories=categories,
        formulas=formulas,
        power_offset=power_offset,
        power_interval=power_interval,
        power_gpus=power_gpus,
        power_columns=power_columns,
        number_format=number_format,
        report=report,
        jobs=jobs,
        memory_limit=memory_limit,
        scheduler=scheduler,
        show=True,
    )
