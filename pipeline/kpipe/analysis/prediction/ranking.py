"""Simulates every proposed fix, ranks those that are worth making, and simulates the best of them together."""

from dataclasses import dataclass

from kpipe.analysis.prediction import step as model
from kpipe.analysis.prediction.known_fixes import FIXES, READS
from kpipe.analysis.prediction.result import Outcome
from kpipe.engine.context import Context
from kpipe.engine.declarations import Table, node

TOP = 3
# A fix is listed if it is likely to save the first share of the step, or the second if it is also sure to save
# something.
_WORTH_TRYING, _WORTH_MAKING = 0.1, 0.05


@dataclass
class Fix(Outcome):
    """A row of the public table `fixes`."""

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


RANKED, TOGETHER = Table("_fixes", Fix), Table("_fixes_together", Together)


@node("fixes", reads=READS, makes=[RANKED, TOGETHER])
def rank_fixes(context: Context) -> None:
    """Predict the step after each fix by itself, and after the best few."""
    step, rows, changes = model.Step(context.connection), [], {}
    for code, propose in FIXES.items() if step.timelines and not step.is_as_traced else ():
        if (proposal := propose(step)) and (found := step.predict_if_worth(proposal.change, _WORTH_MAKING)):
            least = _WORTH_MAKING if found.after_high_ns < found.before_ns else _WORTH_TRYING
            if found.after_ns < (1 - least) * found.before_ns:
                described = {name: value for name, value in vars(proposal).items() if name != "change"}
                rows.append(Fix(**vars(Outcome.of(found)), code=code, **described))
                changes[code] = proposal.change
    context.write(RANKED, rows)

    best, together = [fix.code for fix in sorted(rows, key=lambda fix: (-fix.saved_ns, fix.code))][:TOP], []
    if len(best) > 1:
        found = step.predict([change for code, change in changes.items() if code in best])
        together.append(Together(**vars(Outcome.of(found)), fixes=len(best), codes=", ".join(best)))
    context.write(TOGETHER, together)
