"""Arguments and options that several commands take."""

import ctypes
import os
import re
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Option
from typer.core import TyperCommand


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
PowerLimits = Annotated[
    list[str] | None,
    Option(metavar="WATTS...", help="Run at each of these power limits, then restore the card's. It takes root."),
]

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENAS = -1, -3, -8  # glibc's numbers for them
_WATTS = r"\d+(\.\d+)?[wW]?"


def watts(words: list[str] | None) -> list[float]:
    limits = [part.strip() for word in words or [] for part in word.split(",")]
    if not all(re.fullmatch(_WATTS, limit) for limit in limits):
        raise BadParameter("write watts, as in --power-limits 700 500 300")
    return [float(limit.rstrip("wW")) for limit in limits]


def tune_for_analysis(spare_memory: bool) -> None:
    """Settings of the whole process, which a library must leave alone."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its idle threads spin
    sys.setswitchinterval(0.0005)  # a thread that comes back from NumPy or DuckDB waits this long for its turn
    # Fresh pages are slow to get, above all in a virtual machine. So Arrow and NumPy share one heap, which keeps them.
    if spare_memory and (tune := getattr(ctypes.CDLL(None), "mallopt", None)):
        os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
        for parameter, value in (_TRIM_THRESHOLD, 1 << 29), (_MMAP_THRESHOLD, 1 << 25), (_ARENAS, 1):
            tune(parameter, value)


class ListsCommand(TyperCommand):
    """Lets an option whose metavar ends in "..." take several words, which Click cannot."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        options = [each for each in self.params if each.opts[0].startswith("-")]
        with_value = {flag for each in options if not getattr(each, "is_flag", False) for flag in each.opts}
        lists = {flag for each in options if (each.metavar or "").endswith("...") for flag in each.opts}
        takes_arguments = len(options) < len(self.params)
        words, flag, rest = [], "", iter(args)
        for word in rest:
            if word.startswith("-") and word != "--":
                flag = word.partition("=")[0]
                words += [word, *([value] if word in with_value and (value := next(rest, None)) is not None else [])]
            elif flag in lists and (re.fullmatch(_WATTS, word) if takes_arguments else word != "--"):
                words += [flag, word]
            else:
                words += [word, *rest]
        return super().parse_args(ctx, words)
