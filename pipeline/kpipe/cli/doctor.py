"""The command `kpipe doctor`."""

import json
from pathlib import Path
from typing import Annotated

from typer import Option

from kpipe import api
from kpipe.cli import shared
from kpipe.cli.shared import PlainFormat


def doctor(
    log: Annotated[
        Path | None, Option(metavar="FILE", help="Explain what nsys, ncu or NVML printed; - is stdin.")
    ] = None,
    environment: Annotated[
        str | None,
        Option(metavar="KIND", help="Where that log is from, such as host, docker, kubernetes, slurm or wsl."),
    ] = None,
    form: Annotated[PlainFormat, Option("--format", help="How to print it.")] = PlainFormat.table,
) -> None:
    """Say what this machine can record, and how to get the rest. It changes nothing.

    Example: ncu ./app 2>&1 | kpipe doctor --log -
    """
    from kpipe.diagnosis import checkup
    from kpipe.reporting.terminal import machine

    if log:
        explanation = checkup.explain_log(shared.read_file_or_stdin(log), environment)
        if form == PlainFormat.json:
            print(json.dumps(explanation, indent=1))
        else:
            machine.show_explanation(explanation)
    elif form == PlainFormat.json:
        print(json.dumps(api.doctor(), indent=1))
    else:
        machine.show_checkup(api.doctor())
