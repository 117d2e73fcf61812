"""Compares two runs class by class, and their whole mix of steps."""

from dataclasses import dataclass

from kpipe.analysis.compare.causes import RUN_TO_RUN
from kpipe.analysis.compare.result import ClassRow

WHOLE_MIX = "all steps"


@dataclass
class ClassTotals:
    """A row of queries/answers/diff/class_totals.sql."""

    name: str
    is_like_main: bool
    steps: int
    stretches: int
    ns: float
    margin_ns: float
    energy_j: float | None
    items: float | None


def _row(
    name: str, times_ns: tuple[float, float], joules: tuple[float | None, float | None], noise_ns: float
) -> ClassRow:
    noise_ns = max(noise_ns, RUN_TO_RUN * times_ns[0])
    return ClassRow(
        name=name,
        a_ns=times_ns[0],
        b_ns=times_ns[1],
        change_ns=times_ns[1] - times_ns[0],
        noise_ns=noise_ns,
        significant=abs(times_ns[1] - times_ns[0]) > noise_ns,
        a_energy_j=joules[0],
        b_energy_j=joules[1],
    )


def _of_class(a: ClassTotals, b: ClassTotals) -> ClassRow:
    """Compare a step with a step, or an item with an item where both have items."""
    in_a, in_b = (a.items, b.items) if a.items and b.items else (a.steps, b.steps)
    joules = a.energy_j and a.energy_j / in_a, b.energy_j and b.energy_j / in_b
    return _row(a.name, (a.ns / in_a, b.ns / in_b), joules, a.margin_ns / in_a)


def _of_mix(a: list[ClassTotals], b: list[ClassTotals]) -> ClassRow:
    """Spread all classes over the steps like the main one's. A trace may hold one stretch of a rare class more."""
    like_main = [[each for each in side if each.is_like_main] for side in (a, b)]
    by_items = all(each.items for side in like_main for each in side)
    in_a, in_b = (sum((each.items or 0) if by_items else each.steps for each in side) for side in like_main)
    times_ns = sum(each.ns for each in a) / in_a, sum(each.ns for each in b) / in_b
    a_j, b_j = (sum(each.energy_j or 0 for each in side) / count or None for side, count in ((a, in_a), (b, in_b)))
    main = max(like_main[0], key=lambda each: each.steps)
    by_chance_ns = sum(each.ns / each.stretches for each in a if each is not main) / min(in_a, in_b)
    return _row(WHOLE_MIX, times_ns, (a_j, b_j), by_chance_ns)


def rows(a: list[ClassTotals], b: list[ClassTotals]) -> list[ClassRow]:
    """Return a row for the whole mix, and one for each class that both runs have. A lone class gets none."""
    if not a or not b or len(a) == len(b) == 1:
        return []
    in_b = {each.name: each for each in b}
    return [_of_mix(a, b), *(_of_class(each, in_b[each.name]) for each in a if each.name in in_b)]


def unmatched(a: list[ClassTotals], b: list[ClassTotals]) -> list[str]:
    """Return a sentence for each run that has classes which the other lacks."""
    names = {"A": [each.name for each in a], "B": [each.name for each in b]}
    only = {run: [name for name in names[run] if name not in names[other]] for run, other in ("AB", "BA")}
    is_one_class = len(a) == len(b) == 1
    return [
        f"Only {run} has steps of {', '.join(own)}."
        for run, own in only.items()
        if own and a and b and not is_one_class
    ]
