"""The options of an analysis, as the user gives them. `import kpipe` loads this file, so its checks import late."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, TypedDict

from kpipe.core import dtypes, units
from kpipe.core.errors import KpipeError
from kpipe.core.keywords import Check, Keyword, texts, with_commas
from kpipe.core.paths import StrPath


def _between(lowest: float, highest: float, meaning: str, kind: type = float) -> Check:
    def check(value: float, flag: str) -> Any:
        if not lowest <= value <= highest or math.isinf(value):
            raise KpipeError(f"{flag} is {meaning.format(value)}")
        return kind(value)

    return check


def _dtype(dtype: object, flag: str) -> str | None:
    try:
        return dtypes.canonical_dtype(dtype) if dtype else None
    except ValueError as error:
        raise KpipeError(f"{flag}: {error}") from error


def _decimal_mark(mark: str, flag: str) -> str:
    if mark not in ("point", "comma"):
        raise KpipeError(f"{flag} is the decimal mark, point or comma, not {mark!r}")
    return mark


def _content(path: StrPath, flag: str) -> object:
    """A run keeps a copy of these files, so that it reads the same on any machine."""
    from kpipe.analysis.arguments import read_own_file

    return read_own_file(flag, Path(path)) if path else {}


def _power_columns(text: str, flag: str) -> dict[str, str]:
    from kpipe.sources import power_columns

    return power_columns.parse_option(text)


_ITEMS = _between(1e-300, math.inf, "the number of tokens, images or the like in one step, and must be more than 0")
_PRICE = _between(0, math.inf, "a price in any currency, and cannot be {:g}")  # 0 takes back one that the run had
_OFFSET = _between(-2e9, 2e9, "in seconds, and out of range")  # a log's clock may have begun in 1970
_INTERVAL = _between(1e-4, 3600, "in seconds, from 0.0001 to 3600")
_GPU_COUNT = _between(1, 1024, "a number of GPUs, from 1 to 1024", int)
_JOBS = _between(1, math.inf, "a number of tasks, and must be at least 1", int)


class PowerLogKeywords(TypedDict, total=False):
    """How to read a log that does not say these things itself."""

    power_offset: Annotated[
        float | None,
        Keyword(
            "SECONDS", "Add this to a power log's times; with none, when it began.", _OFFSET, kept_as="power_offset_s"
        ),
    ]
    power_interval: Annotated[
        float | None,
        Keyword(
            "SECONDS", "Time between the readings of a log without timestamps.", _INTERVAL, kept_as="power_interval_s"
        ),
    ]
    power_gpus: Annotated[
        int | None, Keyword("N", "How many GPUs take turns in a power log that does not name them.", _GPU_COUNT)
    ]
    power_columns: Annotated[
        str | None,
        Keyword(
            "ROLE=COLUMN,…",
            "A power log's columns, by heading or number, as in time=ts,power=3,gpu=id.",
            _power_columns,
        ),
    ]
    number_format: Annotated[
        str | None, Keyword("point|comma", "The decimal mark, where a CSV file leaves it open.", _decimal_mark)
    ]


class _AboutTheWork(TypedDict, total=False):
    ranges: Annotated[
        str | Sequence[str] | None,
        Keyword(
            "NAME", "Keep only this NVTX range: a name, domain:name or a path.", texts, flag="--range", repeats=True
        ),
    ]
    start: Annotated[
        float | str | None,
        Keyword(
            "TIME",
            "Keep only work that starts from then: seconds, or like 250ms.",
            units.parse_time_ns,
            kept_as="start_ns",
        ),
    ]
    end: Annotated[
        float | str | None,
        Keyword("TIME", "Keep only work that starts before then.", units.parse_time_ns, kept_as="end_ns"),
    ]
    step: Annotated[
        str | None,
        Keyword(
            "NAME",
            "The range that is one step, or a kernel that each launches once; by default found.",
            lambda name, _: name or None,
        ),
    ]
    items: Annotated[
        float | None, Keyword("N", "Tokens, images or the like in one step, for rates and joules an item.", _ITEMS)
    ]
    price_per_gpu_hour: Annotated[float | None, Keyword("PRICE", "What an hour of one GPU costs you.", _PRICE)]
    price_per_kwh: Annotated[float | None, Keyword("PRICE", "What a kilowatt-hour costs you.", _PRICE)]
    dtype: Annotated[object, Keyword("TYPE", "Element type of declared work, where a kernel's name has none.", _dtype)]
    causal: Annotated[
        bool | None, Keyword(None, "Count attention's shapes as causally masked.", lambda on, _: bool(on))
    ]
    peaks: Annotated[StrPath | None, Keyword("FILE", "TOML or JSON of peaks that replace the GPU's.", _content)]
    categories: Annotated[StrPath | None, Keyword("FILE", "TOML of kernel categories, tried before kpipe's.", _content)]
    formulas: Annotated[StrPath | None, Keyword("FILE", "TOML of the FLOPs and bytes of your own operators.", _content)]


class StoredKeywords(_AboutTheWork, PowerLogKeywords, total=False):
    """The options that a run keeps for later analyses. Each becomes a field of `Options`."""


class OutputKeywords(TypedDict, total=False):
    """Where a run goes."""

    output: Annotated[StrPath | None, Keyword("RUN", "The run folder; by default reports/NAME.", short="-o")]
    report: Annotated[bool, Keyword(None, "Write RUN/report.html.", default=True)]


class AnalysisKeywords(OutputKeywords, StoredKeywords, total=False):
    """All options of `kpipe analyze`."""

    gpus: Annotated[
        str | int | Sequence[str | int] | None,
        Keyword("LIST", "Keep only these GPUs: numbers in the run, or UUIDs.", with_commas),
    ]
    uncut: Annotated[bool, Keyword(None, "Drop the run's earlier --range, --start, --end and --gpus.", default=False)]
    jobs: Annotated[
        int | None, Keyword("N", "Inputs to read, and parts of a job to analyse, at once.", _JOBS, short="-j")
    ]
    memory_limit: Annotated[str | None, Keyword("SIZE", "DuckDB's memory, by default 1.2GB or more; the rest spills.")]
    scheduler: Annotated[str | None, Keyword("ADDRESS", "Do the work on this Dask cluster.")]
