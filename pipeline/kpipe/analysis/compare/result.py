"""What `kpipe.diff` returns. The rows are plain dictionaries, which `--format json` prints as they are."""

from dataclasses import dataclass
from typing import TypedDict


class ChangeRow(TypedDict):
    """How something differs between runs A and B. The causes, from launches_ns to removed_ns, sum to its kernels'
    change.
    """

    a_ns: float
    b_ns: float
    a_launches: float
    b_launches: float
    launches_ns: float  # more launches, at A's mean duration
    slower_ns: float  # the same shapes taking longer
    shapes_ns: float  # another mix of shapes
    clocks_ns: float  # what a lower clock explains of the same shapes taking longer
    added_ns: float  # kernels that only B has
    removed_ns: float  # kernels that only A has
    change_ns: float
    noise_ns: float
    significant: bool
    a_energy_j: float | None
    b_energy_j: float | None
    energy_noise_j: float | None
    energy_significant: bool


class KernelRow(ChangeRow):
    """The change of one kernel."""

    kernel_id: int
    label: str
    name: str
    cause: str | None  # the largest, if the change is significant


class CategoryRow(ChangeRow):
    """The change of all kernels of one category."""

    category: str


class TotalRow(ChangeRow):
    """The change of a step or a whole run. With a trace, its time is wall time."""

    a_kernel_ns: float
    b_kernel_ns: float
    kernel_noise_ns: float
    idle_ns: float | None  # a further cause: the change in idle time
    other_ns: float | None  # and the last: copies, and overlap between kernels


class PhaseRow(TotalRow):
    """The change of one phase."""

    path: str
    per_step: bool  # False for a phase outside the step, whose figures are for the whole run


class ClassRow(TypedDict):
    """The change of one class's step, or of its item. "all steps" is a main step with its share of the others."""

    name: str
    a_ns: float
    b_ns: float
    change_ns: float
    noise_ns: float
    significant: bool
    a_energy_j: float | None
    b_energy_j: float | None


class PredictedRow(TypedDict):
    """What run A predicted for one or several of its `fixes`, beside what B won, for a step with no profiler."""

    codes: str
    titles: list[str]
    made: bool  # whether B has made them. If it has made none, each of A's fixes has a row
    saved_ns: float
    saved_low_ns: float
    saved_high_ns: float
    saved_j: float | None
    won_ns: float


@dataclass(frozen=True)
class Comparison:
    """Run B against run A. Figures are for one step where there are steps, else for one GPU's whole run."""

    a: str
    b: str
    step: str | None  # the range that is a step, or "step" where none marks it
    steps: tuple[float, float]  # what each run's figures were divided by
    total: TotalRow | None  # None if a run has only memory, and no times
    kernels: list[KernelRow]  # changes first, the largest first
    phases: list[PhaseRow]
    warnings: list[str]
    failures: list[str]  # of the gates
    per: str  # what the figures are for: step, item or run
    categories: list[CategoryRow]
    plain_ns: tuple[float | None, float | None]  # of A and B with no profiler; the rest is as traced
    plain_energy_j: tuple[float | None, float | None]
    predicted: list[PredictedRow]
    classes: list[ClassRow]  # empty unless a run has several classes. The other figures are for the main one
    peak_memory_bytes: tuple[int | None, int | None] = None, None  # of A and B, on the GPU where it is highest

    @property
    def changed(self) -> bool:
        """Whether any time or energy differs by more than its noise."""
        rows: list[ChangeRow] = [*filter(None, [self.total]), *self.kernels, *self.phases]
        in_main_class = any(row["significant"] or row["energy_significant"] for row in rows)
        return in_main_class or any(row["significant"] for row in self.classes)
