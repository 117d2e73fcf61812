"""What a prediction says."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Prediction:
    """One steady step with no profiler, before and after some changes. Joules are None without a power log."""

    before_ns: float
    after_ns: float
    after_low_ns: float
    after_high_ns: float
    before_j: float | None
    after_j: float | None
    limit: str  # what then takes most of the critical path: kernel, transfer, launch, host or loader
    notes: list[str] = field(default_factory=list)  # what widened the interval
    after_low_j: float | None = None
    after_high_j: float | None = None
    matched: dict[str, str] = field(default_factory=dict)  # what each name of --speedup and --host-speedup stood for
    main_after_ns: float | None = None  # a step of the main class by itself, without its share of the others


@dataclass(frozen=True)
class PeakPrediction:
    """The most that tensors take at once, as the batch is and at another size, on the GPU where that is highest."""

    before_peak_bytes: int
    after_peak_bytes: int
    notes: list[str] = field(default_factory=list)  # whether it fits


@dataclass
class Outcome:
    """What one fix or several would win. The public tables explain the fields."""

    saved_ns: float
    saved_low_ns: float
    saved_high_ns: float
    saved_j: float | None
    saved_low_j: float | None
    saved_high_j: float | None
    after_ns: float
    next_limit: str
    main_after_ns: float | None

    @staticmethod
    def of(found: Prediction) -> "Outcome":
        """Restate a prediction as a saving."""

        def saved_j(after_j: float | None) -> float | None:
            return None if found.before_j is None or after_j is None else found.before_j - after_j

        return Outcome(
            saved_ns=found.before_ns - found.after_ns,
            saved_low_ns=max(0, found.before_ns - found.after_high_ns),
            saved_high_ns=found.before_ns - found.after_low_ns,
            saved_j=saved_j(found.after_j),
            saved_low_j=saved_j(found.after_high_j),
            saved_high_j=saved_j(found.after_low_j),
            after_ns=found.after_ns,
            next_limit=found.limit,
            main_after_ns=found.main_after_ns,
        )
