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


@dataclass
class Outcome:
    """What one fix or several would win. The public tables explain the fields."""

    saved_ns: float
    saved_low_ns: float
    saved_high_ns: float
    saved_j: float | None
    after_ns: float
    next_limit: str

    @staticmethod
    def of(found: Prediction) -> "Outcome":
        """Restate a prediction as a saving."""
        return Outcome(
            saved_ns=found.before_ns - found.after_ns,
            saved_low_ns=max(0, found.before_ns - found.after_high_ns),
            saved_high_ns=found.before_ns - found.after_low_ns,
            saved_j=found.before_j - found.after_j if found.before_j and found.after_j else None,
            after_ns=found.after_ns,
            next_limit=found.limit,
        )
