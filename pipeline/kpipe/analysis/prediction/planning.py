"""Chooses the order in which to make changes, so that a win which hides behind today's limit shows."""

from collections.abc import Sequence
from dataclasses import dataclass

from kpipe.analysis.prediction.fixes import Proposal
from kpipe.analysis.prediction.mix import Mix, Proposals

_LONGEST = 6
_WORTH_A_STEP, _WORTH_SEVERAL = 0.05, 0.15  # of the time that is left


@dataclass(eq=False)
class Candidate:
    """A fix or a part of one, with the proposal that describes it and what it is likely to save by itself."""

    code: str
    proposals: Proposals
    best: Proposal
    saved_ns: float


def candidates(mix: Mix, codes: Sequence[str]) -> list[Candidate]:
    """Return all that these fixes propose, in the order in which they are simulated."""
    found = []
    for code in codes:
        for proposals in mix.proposals(code):
            savings_ns = mix.savings_ns([proposals])
            best = proposals[max(proposals, key=savings_ns.__getitem__)]
            found.append(Candidate(code, proposals, best, sum(savings_ns.values())))
    return found


def in_order(everything: Sequence[Candidate], chosen: Sequence[Candidate]) -> list[Proposals]:
    """Return the proposals of the chosen, in the order in which they are simulated."""
    return [each.proposals for each in everything if each in chosen]


def _is_gain(change: Candidate, before_ns: float, after_ns: float) -> bool:
    """A change with no cause or place takes a search, and so must win more."""
    return after_ns < (1 - _WORTH_A_STEP * (1 + change.best.is_generic)) * before_ns


def _next(
    mix: Mix, everything: Sequence[Candidate], made: list[Candidate], left_ns: float
) -> tuple[Candidate, float] | None:
    """Return the change that leaves the least time on top of those made, with that time."""

    def after_ns(*added: Candidate) -> float:
        if not made and len(added) == 1:
            return mix.before_ns - added[0].saved_ns
        return mix.before_ns - sum(mix.savings_ns(in_order(everything, [*made, *added])).values())

    after = {each: after_ns(each) for each in everything if each not in made}
    worthwhile = [each for each, ns in after.items() if _is_gain(each, left_ns, ns)]
    if worthwhile:
        best = min(worthwhile, key=lambda each: (each.best.is_generic, after[each]))
        return best, after[best]
    # Where two limits are level, neither change wins alone.
    harmless = [each for each, ns in after.items() if ns < (1 + _WORTH_A_STEP) * left_ns]
    if len(harmless) < 2 or after_ns(*harmless) > (1 - _WORTH_SEVERAL) * left_ns:
        return None
    needed = max(harmless, key=lambda one: after_ns(*(each for each in harmless if each is not one)))
    return needed, after[needed]


def plan(mix: Mix, everything: Sequence[Candidate]) -> list[Candidate]:
    """Return the changes in order. It ends with one that wins something."""
    made: list[Candidate] = []
    left_ns, worth = mix.before_ns, 0
    while len(made) < _LONGEST and (found := _next(mix, everything, made, left_ns)):
        made.append(found[0])
        worth = len(made) if _is_gain(found[0], left_ns, found[1]) else worth
        left_ns = found[1]
    return made[:worth]
