"""Arguments and options that several commands take."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option


class Format(StrEnum):
    table = "table"
    csv = "csv"
    json = "json"
    markdown = "markdown"


class PlainFormat(StrEnum):
    table = "table"
    json = "json"


RunFolder = Annotated[Path, Argument(metavar="RUN", help="A run folder.")]
ResultFormat = Annotated[Format, Option("--format", help="How to print the rows.")]
Output = Annotated[
    Path | None, Option("--output", "-o", metavar="RUN", help="The run folder; by default reports/NAME.")
]
Ranges = Annotated[
    list[str] | None,
    Option("--range", metavar="NAME", help="Keep only this NVTX range: a name, domain:name or a path. Repeatable."),
]
Start = Annotated[
    str | None, Option(metavar="TIME", help="Keep only work that starts from then: seconds, or like 250ms.")
]
End = Annotated[str | None, Option(metavar="TIME", help="Keep only work that starts before then.")]
Dtype = Annotated[
    str | None, Option(metavar="TYPE", help="Element type of declared work, where a kernel's name has none.")
]
Causal = Annotated[bool | None, Option("--causal/--no-causal", help="Count attention's shapes as causally masked.")]
Peaks = Annotated[Path | None, Option(metavar="FILE", help="TOML or JSON of peaks that replace the card's.")]
Categories = Annotated[Path | None, Option(metavar="FILE", help="TOML of kernel categories, tried before kpipe's.")]
Report = Annotated[bool, Option("--report/--no-report", help="Write RUN/report.html.")]
Gpus = Annotated[
    str | None,
    Option(metavar="LIST", help="Cards by nvidia-smi's index or UUID, with commas; by default those that CUDA sees."),
]
