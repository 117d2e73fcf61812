"""What the user can say about how a run is analysed. It is kept in run.json, and holds for later analyses."""

from dataclasses import dataclass, field
from typing import Any, TypedDict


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
    """The options of one analysis, checked and in base units. analysis/keywords.py says what they mean."""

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


StoredOptions = dict[
    str, Any
]  # some of the fields of Options: those that run.json holds, or those that one call changes
