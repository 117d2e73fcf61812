"""Collects the reasons for which the program's functions were compiled again."""

from dataclasses import dataclass

from kpipe.analysis.merge import lenders
from kpipe.analysis.merge.stored_facts import relation
from kpipe.engine.context import Context
from kpipe.engine.declarations import Table, node


@dataclass
class Recompile:
    """A row of the public table `recompiles`."""

    function: str
    location: str
    reason: str


RECOMPILES = Table("_recompiles", Recompile)


@node("recompiles", reads=[], makes=[RECOMPILES])
def collect_recompiles(context: Context) -> None:
    """Ranks run the same code, so each reason is kept once."""
    logs = (facts for facts in lenders.logs(context.inputs) if facts.count("recompiles"))
    rows = (
        row for log in logs for row in context.tuples(f"SELECT * EXCLUDE (position) FROM {relation(log, 'recompiles')}")
    )
    context.write(RECOMPILES, [Recompile(*row) for row in dict.fromkeys(rows)])
