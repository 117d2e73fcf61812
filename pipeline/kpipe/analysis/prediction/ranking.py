"""Simulates every proposed fix, ranks those that are worth making, and simulates the best together and the plan."""

from dataclasses import dataclass
from functools import cache
from typing import Any

from kpipe.analysis.prediction import planning
from kpipe.analysis.prediction.known_fixes import FIXES, READS
from kpipe.analysis.prediction.mix import Mix
from kpipe.analysis.prediction.planning import Candidate
from kpipe.analysis.prediction.result import Outcome, Prediction
from kpipe.engine.context import Context
from kpipe.engine.declarations import Table, node

TOP = 3
_BOUNDS = "after_low_ns", "after_high_ns", "after_j", "after_low_j", "after_high_j"
# A fix is listed if it is likely to save the first share of the step, or the second if it is also sure to save
# something.
_WORTH_TRYING, _WORTH_MAKING = 0.1, 0.05


@dataclass
class Fix(Outcome):
    """A row of the public table `fixes`."""

    position: int
    code: str
    title: str
    remedy: str
    location: str | None
    model_location: str | None
    kernel_id: int | None
    module_id: int | None
    phase_id: int | None
    method: str


@dataclass
class Together(Outcome):
    """A row of the public table `fixes_together`."""

    fixes: int
    codes: str


@dataclass
class Planned(Fix):
    """A row of the public table `plan`. Its savings are those of all changes up to it."""

    after_low_ns: float
    after_high_ns: float
    after_j: float | None
    after_low_j: float | None
    after_high_j: float | None


RANKED, TOGETHER, PLAN = Table("_fixes", Fix), Table("_fixes_together", Together), Table("_plan", Planned)


def _described(position: int, fix: Candidate, found: Prediction) -> dict[str, Any]:
    words = {name: value for name, value in vars(fix.best).items() if name in Fix.__annotations__}
    return vars(Outcome.of(found)) | words | {"position": position, "code": fix.code}


def _is_worth_listing(found: Prediction) -> bool:
    least = _WORTH_MAKING if found.after_high_ns < found.before_ns else _WORTH_TRYING
    return found.after_ns < (1 - least) * found.before_ns


@node("fixes", reads=READS, makes=[RANKED, TOGETHER, PLAN])
def rank_fixes(context: Context) -> None:
    """Predict the step after each fix by itself, after the best few, and after each change of the plan."""
    mix = Mix(context.connection)
    everything = planning.candidates(mix, list(FIXES) if mix.main.timelines and not mix.main.is_as_traced else [])

    @cache
    def after(chosen: frozenset[Candidate]) -> Prediction:
        return mix.predict(planning.in_order(everything, list(chosen)))

    alone = {fix: after(frozenset([fix])) for fix in everything if fix.saved_ns > _WORTH_MAKING * mix.before_ns}
    listed = [fix for fix, found in alone.items() if _is_worth_listing(found)]
    listed.sort(key=lambda fix: (fix.best.is_generic, -fix.saved_ns, fix.code))
    context.write(RANKED, [Fix(**_described(position, fix, alone[fix])) for position, fix in enumerate(listed, 1)])

    together = []
    if len(leading := listed[:TOP]) > 1:
        codes = ", ".join(fix.code for fix in leading)
        together.append(Together(**vars(Outcome.of(after(frozenset(leading)))), fixes=len(leading), codes=codes))
    context.write(TOGETHER, together)

    planned, rows = planning.plan(mix, everything) if everything else [], []
    is_worthwhile = planned and _is_worth_listing(after(frozenset(planned)))
    for position, fix in enumerate(planned if is_worthwhile else [], 1):
        found = after(frozenset(planned[:position]))
        bounds = {name: getattr(found, name) for name in _BOUNDS}
        rows.append(Planned(**_described(position, fix, found), **bounds))
        if fix.best.remedy_for:
            end = after(frozenset(planned))
            rows[-1].remedy = fix.best.remedy_for(end.main_after_ns or end.after_ns)
    context.write(PLAN, rows)
