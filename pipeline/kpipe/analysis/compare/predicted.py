"""Closes the loop: finds which of run A's fixes run B has made, and what had been predicted for them."""

from kpipe.analysis.compare.result import PredictedRow
from kpipe.analysis.prediction.known_fixes import FIXES
from kpipe.analysis.prediction.result import Outcome
from kpipe.analysis.prediction.step import Step
from kpipe.core import database

_GONE = 0.25  # a fix counts as made if less than this share of its saving is left to win


def _is_made(fix: database.Row, after: Step) -> bool:
    """Another change can take a fix's gain away without making it, so only those that can be made
    in part go by that.
    """
    proposal = FIXES[fix["code"]](after)
    if proposal is None or fix["code"] not in ("host_work", "kernel"):
        return proposal is None
    found = after.predict([proposal.change])
    return bool(found.before_ns - found.after_ns < _GONE * fix["saved_ns"])


def predicted(in_a: database.Connection, in_b: database.Connection) -> list[PredictedRow]:
    """Return a row for each of A's fixes, or one row for those that B has made if that is any."""
    fixes = database.rows(in_a, "FROM fixes ORDER BY position")
    after = Step(in_b) if fixes else None
    if not after or not after.timelines or after.is_as_traced:
        return []
    made = [fix["code"] for fix in fixes if _is_made(fix, after)]
    won_ns = (
        database.rows(in_a, "SELECT max(plain_step_ns) AS ns FROM summary")[0]["ns"] - after.slowest.gpu["before_ns"]
    )
    if len(made) > 1:
        before = Step(in_a)
        proposals = (propose(before) for code, propose in FIXES.items() if code in made)
        found = before.predict([proposal.change for proposal in proposals if proposal])
        fixes = [vars(Outcome.of(found)) | {"code": ", ".join(made)}]
    elif made:
        fixes = [fix for fix in fixes if fix["code"] in made]
    return [
        PredictedRow(
            codes=fix["code"],
            made=bool(made),
            saved_ns=fix["saved_ns"],
            saved_low_ns=fix["saved_low_ns"],
            saved_high_ns=fix["saved_high_ns"],
            saved_j=fix["saved_j"],
            won_ns=won_ns,
        )
        for fix in fixes
    ]
