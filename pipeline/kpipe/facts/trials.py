"""The rows that a search of `kpipe tune` leaves. The public tables of the same names explain the fields."""

from dataclasses import dataclass


@dataclass(kw_only=True)
class Measurement:
    """What is known of a program with some changes."""

    step_ns: float | None = None
    step_low_ns: float | None = None
    step_high_ns: float | None = None
    steps: int | None = None
    step_energy_j: float | None = None
    peak_memory_bytes: int | None = None
    warm_up_ns: float | None = None
    output_error: float | None = None
    loss_error: float | None = None
    gradient_error: float | None = None
    update_error: float | None = None
    output_spread: float | None = None
    gradient_spread: float | None = None


@dataclass(kw_only=True)
class Trial(Measurement):
    """A row of `trials`."""

    position: int
    code: str
    title: str
    on_top_of: str | None
    status: str
    lowers_precision: bool
    before_ns: float | None
    snippet: str
    location: str | None
    note: str | None
    seconds: float
    is_whole_cycle: bool  # whether the steps' times include their share of what lies between them
    base_position: int | None = None
    speedup: float | None = None
    speedup_low: float | None = None
    speedup_high: float | None = None


@dataclass(kw_only=True)
class Tuned(Measurement):
    """A row of `tuned`."""

    choice: str
    codes: str | None
    changes: str
    speedup: float
    speedup_low: float
    speedup_high: float
    speedup_by_compiling: float
    time_share: float | None


@dataclass
class TunedLine:
    """A row of `tuned_lines`."""

    choice: str
    position: int
    code: str
    location: str | None
    placement: str
    snippet: str


@dataclass
class Search:
    """All of them."""

    trials: list[Trial]
    tuned: list[Tuned]
    lines: list[TunedLine]
