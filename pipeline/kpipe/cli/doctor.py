import json
import sys
from pathlib import Path
from typing import Annotated

from typer import Option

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
    from kpipe.views import machine
    from kpipe.workflows import checkup

    if log:
        result = checkup.explain_log(sys.stdin.buffer.read() if str(log) == "-" else log.read_bytes(), environment)
    else:
        result = checkup.doctor()
    if form == PlainFormat.json:
        print(json.dumps(result, indent=1))
    else:
        (machine.show_explanation if log else machine.show_checkup)(result)
