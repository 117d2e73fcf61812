"""Simulates every proposed fix, ranks those that are worth making, and simulates the best of them together."""

from dataclasses import dataclass

from kpipe.analysis.prediction.known_fixes import FIXES, READS
from kpipe.analysis.prediction.mix import Mix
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
    mix, rows, proposed = Mix(context.connection), [], {}
    for code in FIXES if mix.main.timelines and not mix.main.is_as_traced else ():
        proposals = mix.proposals(code)
        savings_ns = mix.savings_ns(proposals)
        if sum(savings_ns.values()) > _WORTH_MAKING * mix.before_ns:
            found = mix.predict([proposals])
            least = _WORTH_MAKING if found.after_high_ns < found.before_ns else _WORTH_TRYING
            if found.after_ns < (1 - least) * found.before_ns:
                best = proposals[max(savings_ns, key=savings_ns.__getitem__)]
                described = {name: value for name, value in vars(best).items() if name != "change"}
                rows.append(Fix(**vars(Outcome.of(found)), code=code, **described))
                proposed[code] = proposals
    context.write(RANKED, rows)

    leading, together = [fix.code for fix in sorted(rows, key=lambda fix: (-fix.saved_ns, fix.code))][:TOP], []
    if len(leading) > 1:
        found = mix.predict([proposals for code, proposals in proposed.items() if code in leading])
        together.append(Together(**vars(Outcome.of(found)), fixes=len(leading), codes=", ".join(leading)))
    context.write(TOGETHER, together)
