"""The options of a capture, as the user gives them. Each becomes a field of `Settings`."""

import math
from collections.abc import Sequence
from typing import Annotated, Any

from kpipe.analysis.keywords import OutputKeywords, StoredKeywords
from kpipe.core import units
from kpipe.core.errors import KpipeError
from kpipe.core.keywords import Keyword, as_list, texts, with_commas
from kpipe.core.paths import StrPath

GPUS_HELP = "GPUs by nvidia-smi's index or UUID, with commas; by default those that CUDA sees."
_Texts = str | Sequence[str] | None
_Time = float | str | None


def _seconds(value: float | str, flag: str) -> float:
    seconds = units.parse_time_ns(value, flag) / 1e9
    if seconds <= 0:
        raise KpipeError(f"{flag} must be more than 0")
    return seconds


def _whole_seconds(value: float | str, flag: str) -> int | None:
    """Round a time up, since nsys takes no fractions. As in nsys, 0 means that none is given."""
    return None if value in (0, "0") else math.ceil(_seconds(value, flag))


def _parts(value: Any, flag: str) -> list[str]:
    required = as_list(value, ",")
    if unknown := set(required) - {"counters", "power"}:
        raise KpipeError(f"{flag} takes counters and power, not {unknown.pop()!r}")
    return required


def _share(share: float, flag: str) -> float:
    if not 0 < share <= 1:
        raise KpipeError(f"{flag} is a share of the kernel time, such as 0.95")
    return share


class RecordingKeywords(OutputKeywords, total=False):
    """The options that bear on what is run and recorded."""

    stop: Annotated[bool, Keyword(None, "End the workload once the trace has enough steps.", default=False)]
    whole: Annotated[bool, Keyword(None, "Trace the workload to its end, however long it runs.", default=False)]
    in_place: Annotated[
        bool, Keyword(None, "The workload is safe to start again, so later passes need no sandbox.", default=False)
    ]
    kernels: Annotated[
        _Texts,
        Keyword(
            "PATTERN",
            "Counters only for this kernel: any of its names, a part or a regex.",
            texts,
            flag="--kernel",
            repeats=True,
        ),
    ]
    gpus: Annotated[str | int | Sequence[str | int] | None, Keyword("LIST", GPUS_HELP, with_commas)]
    counters: Annotated[
        bool | None,
        Keyword(None, "Run the workload again, under ncu. For PyTorch, by default only if shapes give no roofline."),
    ]
    operators: Annotated[
        bool | None,
        Keyword(None, "Record PyTorch's operators, modules and lines, and sample Python's stacks. On by default."),
    ]
    replay: Annotated[
        bool | None,
        Keyword(
            None, "Start it again to measure each operator's joules. On if its shapes repeat, unless --no-counters."
        ),
    ]
    power: Annotated[bool, Keyword(None, "Sample the GPUs' power.", default=True, kept_as="with_power")]
    require: Annotated[_Texts, Keyword("counters,power", "Fail at once if these cannot be had.", _parts)]
    cover: Annotated[float, Keyword("SHARE", "Share of the kernel time to get counters for.", _share, default=0.95)]
    counter_budget: Annotated[
        _Time,
        Keyword(
            "TIME",
            "Longest that the ncu pass may take; by default its start and 300 s.",
            _seconds,
            kept_as="counter_budget_s",
        ),
    ]
    shapes: Annotated[bool, Keyword(None, "Have nsys record the shapes of all of PyTorch's steps.", default=False)]
    build: Annotated[str | None, Keyword("SHELL", "Run this first, unprofiled; stop if it fails.")]
    capture_range: Annotated[
        str | None,
        Keyword(
            "NAME", "Record only the first such NVTX range, or with cudaProfilerApi, from cudaProfilerStart to Stop."
        ),
    ]
    delay: Annotated[_Time, Keyword("TIME", "Begin recording after this long.", _whole_seconds)]
    duration: Annotated[_Time, Keyword("TIME", "Record this long; the workload runs on.", _whole_seconds)]
    timeout: Annotated[
        _Time, Keyword("TIME", "Stop the workload then, and keep what there is.", _seconds, kept_as="timeout_s")
    ]
    nsys_args: Annotated[_Texts, Keyword("ARG", "One argument for nsys.", texts, flag="--nsys-arg", repeats=True)]
    ncu_args: Annotated[_Texts, Keyword("ARG", "One argument for ncu.", texts, flag="--ncu-arg", repeats=True)]
    on: Annotated[str | None, Keyword("ssh://HOST", "Send this folder there, capture, and bring the run back.")]
    send: Annotated[
        StrPath | Sequence[StrPath] | None,
        Keyword("PATH", "With --on, send this too, though it is ignored or a credential.", texts, repeats=True),
    ]
    keep_report: Annotated[
        bool, Keyword(None, "Keep Nsight's own reports even if they hold credentials.", default=False)
    ]


class CaptureKeywords(RecordingKeywords, StoredKeywords, total=False):
    """All options of `kpipe capture` but --power-limits, which decides what the function returns."""


class TuneKeywords(OutputKeywords, total=False):
    """All options of `kpipe tune`."""

    budget: Annotated[
        float | str,
        Keyword("TIME", "Longest that the trials may take, after the capture.", _seconds, "5m", kept_as="budget_s"),
    ]
    in_place: Annotated[
        bool, Keyword(None, "The workload is safe to start again and to end, so it needs no sandbox.", default=False)
    ]
