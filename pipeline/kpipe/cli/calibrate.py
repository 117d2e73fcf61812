"""The command `kpipe calibrate`."""

import json
from typing import Annotated

from typer import Option

from kpipe import api
from kpipe.cli.shared import PlainFormat


def calibrate(
    gpu: Annotated[
        str | None,
        Option("--gpu", "--gpus", metavar="GPU", help="nvidia-smi's index or a UUID; by default CUDA's first."),
    ] = None,
    form: Annotated[PlainFormat, Option("--format", help="How to print it.")] = PlainFormat.table,
) -> None:
    """Measure a GPU's attainable rates, power model and sensor, for later analyses.

    It takes about half a minute and changes no setting.

    Example: kpipe calibrate --gpu 1
    """
    from kpipe.reporting.terminal import machine

    found = api.calibrate(gpu=gpu)
    if form == PlainFormat.json:
        print(json.dumps(found, indent=1))
    else:
        machine.show_calibration(found)
