"""Names the launches of all steps after those of the few steps whose names were recorded, by their order.

A lender is such a recording: a stretch of the run itself, or a PyTorch trace of another run of the program. It lends
an operator, modules and lines wherever the order agrees, and the operator's shapes only where those agree too.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from kpipe.analysis.attribution.borrowing import Borrower, Enclosed, Launches, Lender, borrow
from kpipe.analysis.attribution.joining import NAMED, OWN_SITES, Stretch
from kpipe.analysis.merge import lenders
from kpipe.analysis.merge.kernels import KERNEL_NAMES
from kpipe.analysis.merge.processes import PROCESSES
from kpipe.analysis.merge.stored_facts import relation
from kpipe.core.arrays import groups
from kpipe.engine.context import Context
from kpipe.engine.declarations import Table, node
from kpipe.facts.model import Facts
from kpipe.facts.schema import SHAPE_COLUMNS, SITE_COLUMNS

LENT, LENT_WAITS = "_lent_activities", "_lent_waits"
_SHAPE = f"(hash({', '.join(SHAPE_COLUMNS)}, transfer, bytes) >> 1)::BIGINT"
_PLACE = f"(hash({', '.join(column for column in SITE_COLUMNS if column != 'arguments')}) >> 1)::BIGINT"
_KEY = "process, correlation_id, start_ns"  # of a site


@dataclass
class Loan:
    """An activity, and the lender's activity that it is a repeat of."""

    activity_id: int
    lender: int
    position: int
    operator_call: int  # the first activity of the same call of its operator
    has_same_shapes: bool


@dataclass
class FirstLender:
    """The input by which findings name the lenders."""

    input: str
    is_same_run: bool


LOANS, ENCLOSED = Table("_loans", Loan), Table("_enclosed", Enclosed)
FIRST_LENDER = Table("_first_lender", FirstLender)


def _create_views(context: Context, others: Sequence[Facts], stretches: Sequence[Stretch]) -> None:
    """Make the views of all lenders' activities and of their synchronisations, each with its site."""
    activities, waits = [], []
    sources: list[Facts | Stretch | None] = [*others, *stretches]
    for number, source in enumerate(sources or [None]):
        if isinstance(source, Stretch):
            when = f"process = {source.process} AND {{}} BETWEEN {source.start_ns} AND {source.end_ns}"
            work = f"(SELECT *, activity_id AS position FROM _activities WHERE {when.format('call_ns')})"
            names = f"(SELECT kernel_id, coalesce(mangled_name, name) AS name FROM {KERNEL_NAMES.name})"
            syncs, sites = f"(FROM _synchronisations WHERE {when.format('start_ns')})", OWN_SITES
        else:
            work, names, syncs, sites = (
                relation(source, table) for table in ("activities", "names", "synchronisations", "sites")
            )
        with_sites = f"LEFT JOIN (SELECT DISTINCT ON ({_KEY}) * FROM {sites}) USING ({_KEY})"
        activities.append(
            f"SELECT {number} AS lender, a.position, a.call_ns, name, transfer, bytes, {', '.join(SHAPE_COLUMNS)},"
            f" operator_call, {', '.join(SITE_COLUMNS)} FROM {work} a LEFT JOIN {names} USING (kernel_id) {with_sites}"
        )
        waits.append(
            f"SELECT {number} AS lender, start_ns, operator, location, model_location FROM {syncs} {with_sites}"
            " WHERE kind <> 'stream_wait'"
        )
    create = context.create_table if others or stretches else context.create_view
    create(LENT, " UNION ALL ".join(activities))
    create(LENT_WAITS, " UNION ALL ".join(waits))


def _read_lender(context: Context, number: int) -> Lender:
    columns = context.arrays(
        f"SELECT position, coalesce(name, transfer, ''), {_SHAPE}, {_PLACE}, (hash(arguments) >> 1)::BIGINT,"
        " coalesce(operator_call, -1 - position), coalesce(modules, '[]'), backward IS TRUE"
        f" FROM {LENT} WHERE lender = {number} ORDER BY call_ns, position"
    )
    return Lender(number, columns)


def _lenders_of(process: int, rank: int | None, others: Sequence[Facts], stretches: Sequence[Stretch]) -> list[int]:
    """Return a process's own stretches, the latest first. If it has none, those of another run or rank stand in."""
    owner = process if others or any(each.process == process for each in stretches) else stretches[0].process
    own = [len(others) + number for number, each in enumerate(stretches) if each.process == owner]
    return [*reversed(own), *lenders.of_rank(rank, others)]


@node(
    "lending names",
    reads=["_activities", "_synchronisations", OWN_SITES, NAMED, KERNEL_NAMES, PROCESSES],
    makes=[LOANS, ENCLOSED, FIRST_LENDER, LENT, LENT_WAITS],
    in_parts=True,
)
def lend_names(context: Context) -> None:
    """Find for each activity the named one that holds the same place in the sequence of launches."""
    others, stretches = lenders.other_runs(context.inputs), context.read(NAMED)
    _create_views(context, others, stretches)
    if not others and not stretches:
        context.write(LOANS, [])
        context.write(ENCLOSED, [])
        context.write(FIRST_LENDER, [])
        return
    names = {each.kernel_id: each.mangled_name or each.name for each in context.read(KERNEL_NAMES)}
    transfers = [name for (name,) in context.tuples("SELECT DISTINCT coalesce(transfer, '') FROM _activities")]
    names |= {-1 - number: name for number, name in enumerate(transfers)}
    ids, process, kernel, shape, call_ns, is_named = context.arrays(
        f"SELECT activity_id, process, coalesce(kernel_id, -list_position({transfers}, coalesce(transfer, ''))),"
        f" {_SHAPE}, coalesce(call_ns, start_ns), EXISTS (FROM _named_stretches n WHERE n.process = a.process"
        "   AND coalesce(capture_ns, if(in_graph, NULL, call_ns)) BETWEEN n.start_ns AND n.end_ns)"
        " FROM _activities a ORDER BY process, call_ns, activity_id"
    )
    lender_of, loans, enclosed = cache(lambda number: _read_lender(context, number)), [np.empty((5, 0), np.int64)], []
    for number, own in groups(process).items():
        kernels, which = np.unique(kernel[own], return_inverse=True)
        launches = Launches.of([names.get(each, "") for each in kernels.tolist()], which, shape[own])
        borrower = Borrower(ids[own], launches, is_named[own])
        numbers = _lenders_of(number, context.read(PROCESSES)[number].rank, others, stretches)
        available = [lender for lender in map(lender_of, numbers) if len(lender.position)]
        borrow(borrower, available, call_ns[own])
        for lender in (each for each in available if each.number < len(others)):
            borrower.disown(lender)  # what little matches is from the same libraries, and from another program
        loans += map(borrower.loans, available)
        enclosed += [row for lender in available for row in borrower.enclosed(lender)]
    context.write_arrays(LOANS, **dict(zip(LOANS.schema.names, np.concatenate(loans, axis=1), strict=True)))
    context.write(ENCLOSED, enclosed)
    context.write(FIRST_LENDER, [FirstLender("" if stretches else others[0].label, is_same_run=bool(stretches))])
