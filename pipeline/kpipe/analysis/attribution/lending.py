"""Matches the launches of an nsys trace with those of a PyTorch trace of the same program, by their order."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from kpipe.analysis.merge import lenders
from kpipe.analysis.merge.kernels import KERNEL_NAMES
from kpipe.analysis.merge.processes import PROCESSES
from kpipe.analysis.roofline.sequence_alignment import align
from kpipe.core import kernel_names
from kpipe.core.arrays import NONE, Array, groups, map_distinct
from kpipe.engine.context import Context
from kpipe.engine.declarations import Table, node
from kpipe.facts.schema import SHAPE_COLUMNS, SITE_COLUMNS

_NEARLY_ALL, _MOSTLY = 0.98, 0.85
_SHAPE = f"(hash({', '.join(SHAPE_COLUMNS)}, transfer, bytes) >> 1)::BIGINT"


@dataclass
class Loan:
    """An activity, and the lender's activity that it is a repeat of."""

    activity_id: int
    lender: int
    position: int
    operator_call: int  # the first activity of the same call of its operator
    is_exact: bool  # whether the launches around it have the same grids too, as they do not under a growing cache
    is_same_size: bool  # whether its operator's shapes are likely to hold


@dataclass
class FirstLender:
    """The input by which findings name the lenders."""

    input: str


LOANS = Table("_loans", Loan)
FIRST_LENDER = Table("_first_lender", FirstLender)


@cache
def _name_key(name: str | None) -> int:
    """Return a number for a kernel that is the same for nsys's spelling and the C++ runtime's."""
    return kernel_names.kernel_id(kernel_names.loose(name)) if name else 0


@dataclass
class _Sequence:
    """A lender's activities, in the order of their calls."""

    position: Array
    name: Array
    shape: Array
    site: Array
    into_call: Array  # how many activities lie between the first of its operator's call and itself

    @classmethod
    def read(cls, context: Context, lender: int) -> "_Sequence":
        site = f"(hash({', '.join(SITE_COLUMNS)}) >> 1)::BIGINT"
        position, name, shape, sites, call = context.arrays(
            f"SELECT position, coalesce(name, ''), {_SHAPE}, {site}, coalesce(operator_call, -1 - position)"
            f" FROM {lenders.LENT} WHERE lender = {lender} ORDER BY call_ns, position"
        )
        _, first, inverse = np.unique(call, return_index=True, return_inverse=True)
        names = np.array([_name_key(each) for each in name], np.int64)
        return cls(position, names, shape, sites, np.arange(len(call)) - first[inverse])


def _places(name: Array, shape: Array, sequence: _Sequence) -> tuple[Array, Array, Array]:
    """Return each launch's place in the sequence, and the two flags of its loan. What grids cannot match, names may."""
    place = align(name ^ shape, sequence.name ^ sequence.shape, sequence.site, np.ones(len(name), bool), few_enough=0)
    is_exact = place != NONE
    if is_exact.mean() > _NEARLY_ALL or not len(sequence.name):
        return place, is_exact, is_exact
    by_name = align(name, sequence.name, sequence.site, ~is_exact, few_enough=0)
    is_added = by_name != NONE
    has_grid = is_added & (sequence.shape[by_name] == shape)
    # With another batch size, a kernel that always has one grid would seem to do the same work.
    is_same_size = has_grid & (has_grid.sum() > _MOSTLY * is_added.sum())
    return np.where(is_exact, place, by_name), is_exact, is_exact | is_same_size


@node("lending names", reads=["_activities", lenders.LENT, KERNEL_NAMES, PROCESSES], makes=[LOANS, FIRST_LENDER])
def lend_names(context: Context) -> None:
    """Find for each activity the one in a framework's trace that holds the same place in the sequence of launches."""
    _, available = lenders.split(context.workspace.inputs)
    if not available:
        context.write(LOANS, [])
        context.write(FIRST_LENDER, [])
        return
    names = {kernel.kernel_id: kernel.mangled_name or kernel.name for kernel in context.read(KERNEL_NAMES)}
    ids, process, kernel, shape = context.arrays(
        f"SELECT activity_id, process, coalesce(kernel_id, {NONE}), {_SHAPE}"
        " FROM _activities ORDER BY process, call_ns, activity_id"
    )
    keys = map_distinct(kernel, lambda kernel_id: _name_key(kernel_names.demangle(names.get(kernel_id, ""))))
    processes, sequence_of = context.read(PROCESSES), cache(lambda lender: _Sequence.read(context, lender))
    loans = []
    for number, own in groups(process).items():
        lender = lenders.of_rank(processes[number].rank, available)
        sequence = sequence_of(lender)
        place, is_exact, is_same_size = _places(keys[own], shape[own], sequence)
        matched = np.flatnonzero(place != NONE)
        first_of_call = (matched - sequence.into_call[place[matched]]).clip(min=0)
        lent = np.full(len(matched), lender), sequence.position[place[matched]]
        loans.append(
            np.stack([ids[own[matched]], *lent, ids[own[first_of_call]], is_exact[matched], is_same_size[matched]])
        )
    context.write_arrays(LOANS, **dict(zip(LOANS.schema.names, np.concatenate(loans, axis=1), strict=True)))
    context.write(FIRST_LENDER, [FirstLender(available[0].label)])
