"""What the user can say about how a run is analysed. It is kept in run.json, and holds for later analyses."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import TypedDict

from kpipe.core.paths import StrPath

DEFAULT_COVER = 0.95


class _CalibrationKey(TypedDict):
    name: str
    sm_count: int


class Calibration(_CalibrationKey, total=False):
    """What `kpipe calibrate` measured on one model of GPU. Rates are bytes or FLOPs a second, by roof."""

    date: str
    compute_capability: str
    max_clock_hz: float
    power_limit_w: float | None
    peaks: dict[str, float]
    attainable: dict[str, float]
    skipped: dict[str, str]  # why a load could not run
    idle_w: float
    load_power_w: dict[str, float]  # the GPU's power under each load
    power: dict[str, float]  # the power model: watts above idle at full use of each part of the GPU
    sensor: dict[str, float]  # the fields of the sensor's Response


@dataclass(frozen=True)
class Options:
    """The options of one analysis, checked and in base units."""

    ranges: list[str] = field(default_factory=list)
    start_ns: int | None = None
    end_ns: int | None = None
    gpus: list[str] = field(default_factory=list)  # UUIDs, or numbers as in the `gpus` table
    dtype: str | None = None
    causal: bool = False
    step: str | None = None
    items: float | None = None  # in one step
    price_per_gpu_hour: float | None = None
    price_per_kwh: float | None = None
    power_offset_s: float | None = None
    power_interval_s: float | None = None
    power_gpus: int | None = None
    power_columns: dict[str, str] = field(default_factory=dict)  # the heading or number of the column with each role
    number_format: str | None = None
    # These four are copies of files outside the run, so that it reads the same on any machine.
    peaks: dict[str, float] = field(default_factory=dict)
    categories: dict[str, list[str]] = field(default_factory=dict)
    formulas: dict[str, dict[str, str]] = field(default_factory=dict)
    calibrations: list[Calibration] = field(default_factory=list)
    # The launches that the ncu pass was planned to profile, in order.
    planned_launches: list[int] = field(default_factory=list)
    # Whether a capture logged the power itself, and so by the same clock as the trace.
    power_shares_clock: bool = False


class StoredOptions(TypedDict, total=False):
    """Some of the fields of Options: those that run.json holds, or those that one call changes."""

    ranges: list[str]
    start_ns: int | None
    end_ns: int | None
    gpus: list[str]
    dtype: str | None
    causal: bool
    step: str | None
    items: float | None
    price_per_gpu_hour: float | None
    price_per_kwh: float | None
    power_offset_s: float | None
    power_interval_s: float | None
    power_gpus: int | None
    power_columns: dict[str, str]
    number_format: str | None
    peaks: dict[str, float]
    categories: dict[str, list[str]]
    formulas: dict[str, dict[str, str]]
    calibrations: list[Calibration]
    planned_launches: list[int]
    power_shares_clock: bool


class AnalysisArguments(TypedDict, total=False):
    """The options of an analysis as the user gives them, before they are checked."""

    ranges: str | Sequence[str] | None
    start: float | str | None
    end: float | str | None
    gpus: str | int | Sequence[str | int] | None
    dtype: object
    causal: bool | None
    step: str | None
    items: float | None
    price_per_gpu_hour: float | None
    price_per_kwh: float | None
    peaks: StrPath | None
    categories: StrPath | None
    formulas: StrPath | None
    power_offset: float | None
    power_interval: float | None
    power_gpus: int | None
    power_columns: str | None
    number_format: str | None


class CaptureArguments(AnalysisArguments, total=False):
    """The keywords of `kpipe.capture`, less `power_limits`, before they are checked."""

    output: StrPath | None
    kernels: str | Sequence[str] | None
    counters: bool | None
    operators: bool | None
    replay: bool | None
    power: bool
    require: str | Sequence[str] | None
    cover: float
    counter_budget: float | str | None
    shapes: bool
    build: str | None
    capture_range: str | None
    delay: float | str | None
    duration: float | str | None
    timeout: float | str | None
    nsys_args: Sequence[str] | None
    ncu_args: Sequence[str] | None
    on: str | None
    send: StrPath | Sequence[StrPath] | None
    in_place: bool
    stop: bool
    whole: bool
    keep_report: bool
    report: bool


def as_list(values: StrPath | int | Iterable[object] | None, separator: str | None = None) -> list[str]:
    """Return an argument that may be absent, one value or several as a list of texts, each split at `separator`."""
    if values is None:
        return []
    texts = [str(values)] if isinstance(values, str | int | os.PathLike) else [str(value) for value in values]
    if separator is None:
        return texts
    return [part.strip() for text in texts for part in text.split(separator)]
