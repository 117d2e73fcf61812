"""Arguments and options that several commands take."""

import inspect
import sys
from collections.abc import Callable, Collection
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, cast

from typer import Argument, Option

from kpipe.capturing.keywords import GPUS_HELP
from kpipe.core.keywords import F, Keyword, declared


class Format(StrEnum):
    """The forms in which rows can be printed."""

    table = "table"
    csv = "csv"
    json = "json"
    markdown = "markdown"


class PlainFormat(StrEnum):
    """The forms in which an answer that is no table can be printed."""

    table = "table"
    json = "json"


RunFolder = Annotated[Path, Argument(metavar="RUN", help="A run folder.")]
Workload = Annotated[list[str], Argument(metavar="-- COMMAND...", help="The workload, with its arguments.")]
ResultFormat = Annotated[Format, Option("--format", help="How to print the rows.")]
Output = Annotated[
    Path | None, Option("--output", "-o", metavar="RUN", help="The run folder; by default reports/NAME.")
]
Report = Annotated[bool, Option("--report/--no-report", help="Write RUN/report.html.")]
Gpus = Annotated[str | None, Option(metavar="LIST", help=GPUS_HELP)]
PowerLimits = Annotated[
    list[str] | None,
    Option(metavar="WATTS...", help="Run at each of these power limits, then restore the GPU's. It takes root."),
]


def _parameter(name: str, kind: Any, keyword: Keyword) -> inspect.Parameter:
    """Make typer's form of an option. All but switches and numbers arrive as text."""
    flag = keyword.flag_of(name)
    if not keyword.metavar and keyword.default is not False:
        flag += f"/--no-{flag[2:]}"
    if keyword.repeats:
        kind = list[str] | None
    elif keyword.metavar and kind not in (float, float | None, int | None):
        kind = str | None
    described = keyword.help + " Repeatable." * keyword.repeats
    option = Option(flag, *filter(None, [keyword.short]), metavar=keyword.metavar, help=described)
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=keyword.default, annotation=Annotated[kind, option]
    )


def with_options(keywords: type, leaving_out: Collection[str] = ()) -> Callable[[F], F]:
    """Give a command these options, which it receives as `**options`."""

    def decorate(command: F) -> F:
        added = [_parameter(name, *each) for name, each in declared(keywords).items() if name not in leaving_out]
        parameters = [*list(inspect.signature(command).parameters.values())[:-1], *added]
        cast(Any, command).__signature__ = inspect.Signature(parameters)
        command.__annotations__ = {each.name: each.annotation for each in parameters}
        return command

    return decorate


def read_file_or_stdin(path: Path) -> bytes:
    """Read a file, where - stands for standard input."""
    return sys.stdin.buffer.read() if str(path) == "-" else path.read_bytes()
