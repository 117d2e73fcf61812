"""What the user can say about how a run is analysed. It is kept in run.json and holds for later analyses."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Options:
    ranges: list[str] = field(default_factory=list)
    start_ns: int | None = None
    end_ns: int | None = None
    gpus: list[str] = field(default_factory=list)  # UUIDs, or numbers as in the `gpus` table
    dtype: str | None = None
    causal: bool = False
    power_offset_s: float | None = None
    power_interval_s: float | None = None
    number_format: str | None = None
    # Copies of files outside the run, so that it reads the same on any machine.
    peaks: dict[str, float] = field(default_factory=dict)
    categories: dict[str, list[str]] = field(default_factory=dict)
    calibrations: list[dict[str, Any]] = field(default_factory=list)
    # The launches that the ncu pass was planned to profile, in order.
    planned_launches: list[int] = field(default_factory=list)
