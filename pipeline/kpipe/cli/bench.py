"""The command `kpipe bench`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from kpipe import api
from kpipe.cli import lists, shared


def bench(
    ops: Annotated[
        list[str] | None,
        Option(
            metavar="NAME...",
            help="gemm, attention_context, attention_generation, all_reduce, or your own as FILE.py:FUNCTION.",
        ),
    ] = None,
    output: shared.Output = None,
    shapes: Annotated[
        list[str] | None, Option(metavar="NAME=SIZES...", help="Replace sizes of the grid, as in m=16,4096.")
    ] = None,
    dtypes: Annotated[list[str] | None, Option(metavar="TYPE...", help="Element types; by default bf16.")] = None,
    grid: Annotated[Path | None, Option(metavar="FILE", help="TOML of operators, shapes and dtypes.")] = None,
    measure_power: Annotated[bool, Option("--measure-power", help="Measure each case's watts and joules.")] = False,
    power_seconds: Annotated[float, Option(metavar="SECONDS", help="How long to measure each case's power.")] = 3,
    power_limits: shared.PowerLimits = None,
    gpus: Annotated[
        str | None, Option(metavar="LIST", help="The GPU, or one for each rank: nvidia-smi's index or a UUID.")
    ] = None,
    resume: Annotated[bool, Option("--resume", help="Run only the cases that the run lacks.")] = False,
) -> None:
    """Time operators over shapes, dtypes and power limits.

    Example: kpipe bench --ops gemm attention_generation --measure-power --power-limits 700 500 300
    """
    from kpipe.reporting.terminal import screen

    run = api.bench(
        ops,
        output=output,
        shapes=lists.shapes(shapes),
        dtypes=dtypes,
        grid=grid,
        measure_power=measure_power,
        power_seconds=power_seconds,
        power_limits=lists.watts(power_limits),
        gpus=gpus,
        resume=resume,
    )
    if run:
        screen.show(run)
