"""Why a set of launches takes another time in one run than in another, and whether that is more than noise."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass

# Two runs of one program differ by about this much however long they are: clocks and temperature are not the same.
RUN_TO_RUN = 0.02
SIGMAS = 3
CAUSES = ["launches_ns", "slower_ns", "shapes_ns", "clocks_ns", "added_ns", "removed_ns"]


@dataclass
class Cell:
    """The launches of one kernel with one shape, in one step."""

    kernel: int
    shape: Hashable
    launches: float
    ns: float
    variance: float  # of ns
    on_sm_clock: bool  # False if it is known to be bound by memory


@dataclass
class Change:
    """The causes sum to b_ns - a_ns."""

    a_ns: float = 0
    b_ns: float = 0
    a_launches: float = 0
    b_launches: float = 0
    launches_ns: float = 0  # more of them, at A's mean duration
    slower_ns: float = 0  # the same shapes taking longer
    shapes_ns: float = 0  # another mix of shapes
    clocks_ns: float = 0  # what a lower clock explains of the same shapes taking longer
    added_ns: float = 0
    removed_ns: float = 0
    variance: float = 0

    @property
    def noise_ns(self) -> float:
        return max(SIGMAS * math.sqrt(self.variance), RUN_TO_RUN * min(self.a_ns, self.b_ns))

    @property
    def significant(self) -> bool:
        counted = abs(self.launches_ns) + self.added_ns - self.removed_ns > 0.005 * self.a_ns  # counts have no noise
        return (
            counted
            or max(abs(self.slower_ns + self.clocks_ns), abs(self.shapes_ns), abs(self.b_ns - self.a_ns))
            > self.noise_ns
        )


def total(changes: Iterable[Change]) -> Change:
    summed = Change()
    for change in changes:
        for name, value in vars(change).items():
            setattr(summed, name, getattr(summed, name) + value)
    return summed


def _of_kernel(a: list[Cell], b: list[Cell], clock_ratio: float) -> Change:
    change = Change(*(sum(getattr(cell, name) for cell in cells) for name in ("ns", "launches") for cells in (a, b)))
    if not a or not b:
        change.added_ns, change.removed_ns = change.b_ns, -change.a_ns
        return change
    before: dict[Hashable, list[Cell]] = defaultdict(list)
    for cell in a:
        before[cell.shape].append(cell)
    means = {shape: sum(c.ns for c in cells) / sum(c.launches for c in cells) for shape, cells in before.items()}
    same = [cell for cell in b if cell.shape in means]
    longer = sum(cell.ns - cell.launches * means[cell.shape] for cell in same)
    by_clock = (clock_ratio - 1) * sum(cell.launches * means[cell.shape] for cell in same if cell.on_sm_clock)
    change.launches_ns = (change.b_launches - change.a_launches) * change.a_ns / change.a_launches
    change.clocks_ns = sorted([0, longer, by_clock])[1]  # it explains no more than happened
    change.slower_ns = longer - change.clocks_ns
    change.shapes_ns = change.b_ns - change.a_ns - change.launches_ns - longer
    change.variance = sum(cell.variance for cell in (*a, *b))
    return change


def by_kernel(a: Iterable[Cell], b: Iterable[Cell], clock_ratio: float) -> dict[int, Change]:
    """`clock_ratio` is A's SM clock over B's, or 1 if either is unknown."""
    sides: dict[int, tuple[list[Cell], list[Cell]]] = defaultdict(lambda: ([], []))
    for side, cells in enumerate((a, b)):
        for cell in cells:
            sides[cell.kernel][side].append(cell)
    return {kernel: _of_kernel(*both, clock_ratio) for kernel, both in sides.items()}
