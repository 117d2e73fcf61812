"""Names the launches of all steps after those of the few steps whose names were recorded, by their order.

A lender is such a recording: a stretch of the run itself, or a PyTorch trace of another run of the program. It lends
an operator, modules and lines wherever the order agrees, and the operator's shapes only where those agree too.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import takewhile

import numpy as np

from kpipe.analysis.attribution import labels, pass_alignment
from kpipe.analysis.attribution.joining import NAMED, OWN_SITES, Stretch
from kpipe.analysis.merge import lenders
from kpipe.analysis.merge.kernels import KERNEL_NAMES
from kpipe.analysis.merge.processes import PROCESSES
from kpipe.analysis.merge.stored_facts import relation
from kpipe.analysis.roofline import kernel_roles, sequence_alignment
from kpipe.core import kernel_names
from kpipe.core.arrays import NONE, Array, groups
from kpipe.engine.context import Context
from kpipe.engine.declarations import Table, node
from kpipe.facts.model import Facts
from kpipe.facts.schema import SHAPE_COLUMNS, SITE_COLUMNS

LENT, LENT_WAITS = "_lent_activities", "_lent_waits"
_SHAPE = f"(hash({', '.join(SHAPE_COLUMNS)}, transfer, bytes) >> 1)::BIGINT"
_PLACE = f"(hash({', '.join(column for column in SITE_COLUMNS if column != 'arguments')}) >> 1)::BIGINT"
_KEY = "process, correlation_id, start_ns"  # of a site
_NEIGHBOURS = 4  # on each side of a launch. If all have the grids of the named ones, its shapes are the same
_SAME_PROGRAM = 0.8  # of another run's launches must be of kernels that this run has
# A library chooses among many kernels for these by the shapes, so each category counts as one kernel.
_FAMILIES = {"gemm": "product", "convolution": "product", "attention": "attention", "normalisation": "norm"}


@dataclass
class Loan:
    """An activity, and the lender's activity that it is a repeat of."""

    activity_id: int
    lender: int
    position: int
    operator_call: int  # the first activity of the same call of its operator
    has_same_shapes: bool


@dataclass
class Enclosed:
    """An activity that no lender has, and the modules that hold both the activity before it and the one after."""

    activity_id: int
    modules: str
    backward: bool


@dataclass
class FirstLender:
    """The input by which findings name the lenders."""

    input: str
    is_same_run: bool


LOANS, ENCLOSED = Table("_loans", Loan), Table("_enclosed", Enclosed)
FIRST_LENDER = Table("_first_lender", FirstLender)


@cache
def _traits(name: str) -> tuple[int, int, bool, bool]:
    """Return a kernel's number and symbol, and whether it is a helper or may have some. Any spelling will do."""
    name = kernel_names.demangle(name)
    family = _FAMILIES.get(labels.built_in_category(name))
    is_helper = name == "memset" or bool(kernel_roles.HELPER.search(name))
    numbers = map(kernel_names.kernel_id, [kernel_names.loose(name), family or labels.function_of(name)])
    return next(numbers), next(numbers), is_helper, bool(family) and not is_helper


@dataclass
class _Launches:
    """Activities in the order of their calls. A helper is one that only some shapes need, such as a split sum."""

    kernel: Array
    symbol: Array
    is_helper: Array
    has_helpers: Array
    shape: Array

    @classmethod
    def of(cls, names: Sequence[str], which: Array, shape: Array) -> "_Launches":
        """`which` says for each activity where its name is."""
        kernel, symbol, is_helper, has_helpers = np.array([*map(_traits, names)], np.int64).reshape(-1, 4).T
        return cls(kernel[which], symbol[which], is_helper[which] > 0, has_helpers[which] > 0, shape)

    def surroundings(self) -> Array:
        """Return for each a hash of the kernels and grids around it. The sequence is taken to go round."""
        keys, mixed = (self.kernel ^ self.shape).astype(np.uint64), np.zeros(len(self.kernel), np.uint64)
        for distance in range(-_NEIGHBOURS, _NEIGHBOURS + 1):
            mixed = mixed * np.uint64(0x9E3779B97F4A7C15) + np.roll(keys, distance)
        return mixed.astype(np.int64)


class _Lender:
    """The activities of one lender."""

    def __init__(self, context: Context, number: int) -> None:
        self.number = number
        self.position, name, shape, self.place, self.arguments, call, self.modules, self.backward = context.arrays(
            f"SELECT position, coalesce(name, transfer, ''), {_SHAPE}, {_PLACE}, (hash(arguments) >> 1)::BIGINT,"
            " coalesce(operator_call, -1 - position), coalesce(modules, '[]'), backward IS TRUE"
            f" FROM {LENT} WHERE lender = {number} ORDER BY call_ns, position"
        )
        _, first, inverse = np.unique(call, return_index=True, return_inverse=True)
        self.into_call = np.arange(len(call)) - first[inverse]
        # A call is known by its place, and by how many calls from that place came just before it.
        calls_before = np.cumsum(self.into_call == 0)
        is_new_place = np.diff(self.place, prepend=0) != 0
        self.call = self.place + calls_before - np.maximum.accumulate(np.where(is_new_place, calls_before, 0))
        names, which = np.unique(name, return_inverse=True)
        self.launches = _Launches.of(names.tolist(), which, shape)

    def with_same_shapes(self, found: Array, surroundings: Array) -> Array:
        """Return for launches that are repeats of these the one with their shapes, or NONE if that is not known.

        It is one from the same place amid the same grids, unless those do not settle the shapes in the named passes.
        """
        keys, first, inverse = np.unique(
            self.place ^ self.launches.surroundings(), return_index=True, return_inverse=True
        )
        is_settled = np.bincount(inverse, self.arguments != self.arguments[first][inverse]) == 0
        wanted = self.place[found] ^ surroundings
        slot = np.searchsorted(keys, wanted).clip(max=len(keys) - 1)
        return np.where((keys[slot] == wanted) & is_settled[slot], first[slot], NONE)


class _Borrower:
    """The activities of one process, and for each the lender and the place in it that have been found so far."""

    def __init__(self, ids: Array, launches: _Launches, is_named: Array) -> None:
        self._ids, self._launches, self._is_named = ids, launches, is_named
        self._lender, self._found = np.full(len(ids), NONE), np.full(len(ids), NONE)

    @property
    def _is_open(self) -> Array:
        return np.asarray((self._found == NONE) & ~self._is_named)

    def _take(self, lender: _Lender, where: Array, found: Array) -> None:
        self._lender[where[found != NONE]], self._found[where[found != NONE]] = lender.number, found[found != NONE]

    def is_same_program(self, lender: _Lender) -> bool:
        return bool(np.isin(lender.launches.kernel, self._launches.kernel).mean() >= _SAME_PROGRAM)

    def match_passes(self, lender: _Lender, may_be_part: bool) -> None:
        ours, theirs = np.flatnonzero(~self._launches.is_helper), np.flatnonzero(~lender.launches.is_helper)
        if len(ours) and len(theirs):
            passes = pass_alignment.Passes(lender.launches.symbol[theirs], lender.place[theirs])
            found = pass_alignment.align(self._launches.symbol[ours], passes, self._is_open[ours], may_be_part)
            self._take(lender, ours, np.append(theirs, NONE)[found])

    def match_exactly(self, lender: _Lender) -> None:
        """Place the launches in stretches that have the very same kernels and grids."""
        ours, theirs = (each.kernel ^ each.shape for each in (self._launches, lender.launches))
        found = sequence_alignment.align(ours, theirs, lender.place, self._is_open, few_enough=0)
        self._take(lender, np.arange(len(found)), found)

    def attach_helpers(self, call_ns: Array) -> None:
        """Give a helper to the library's kernel beside it, or to the nearer in time if there is one on each side."""
        helpers, others = (
            np.flatnonzero(self._launches.is_helper & self._is_open),
            np.flatnonzero(~self._launches.is_helper),
        )
        if not len(helpers) or not len(others):
            return
        after = np.searchsorted(others, helpers)
        beside = others[np.stack([after - 1, after]).clip(0, len(others) - 1)]
        distance = np.where(self._launches.has_helpers[beside], np.abs(call_ns[beside] - call_ns[helpers]), np.inf)
        main, has_main = np.choose(distance.argmin(axis=0), beside), np.isfinite(distance.min(axis=0))
        self._lender[helpers[has_main]], self._found[helpers[has_main]] = (
            self._lender[main[has_main]],
            self._found[main[has_main]],
        )

    def loans(self, lender: _Lender) -> Array:
        """Return the columns of the loans from one lender."""
        own = np.flatnonzero((self._lender == lender.number) & (self._found != NONE))
        found, is_helper = self._found[own], self._launches.is_helper[own]
        # The launches of one call may have been found in different passes of the lender.
        step = np.diff(lender.into_call[found], prepend=0)
        goes_on = (lender.call[found] == lender.call[np.roll(found, 1)]) & (np.diff(own, prepend=-2) == 1)
        goes_on &= (step > 0) | ((step == 0) & (is_helper | np.roll(is_helper, 1)))
        firsts, call = np.flatnonzero(~goes_on), np.cumsum(~goes_on) - 1
        same = lender.with_same_shapes(found, self._launches.surroundings()[own])
        has_shapes = (np.bincount(call, same == NONE) == 0)[call]
        position = lender.position[np.where(has_shapes, same, found)]
        return np.stack(
            np.broadcast_arrays(self._ids[own], lender.number, position, self._ids[own[firsts]][call], has_shapes)
        )

    def enclosed(self, lender: _Lender) -> list[Enclosed]:
        """Return the launches that lie between two which follow each other closely in one module of this lender."""
        placed, left = np.flatnonzero(~self._is_open), np.flatnonzero(self._is_open)
        after = np.searchsorted(placed, left)
        has_both = (after > 0) & (after < len(placed))
        left, before, after = left[has_both], placed[after[has_both] - 1], placed[after[has_both]]
        first, last = self._found[before], self._found[after]
        is_close = (self._lender[before] == lender.number) & (self._lender[after] == lender.number)
        is_close &= (last >= first) & (np.maximum(last - first, after - before) <= 4 * _NEIGHBOURS)
        rows = []
        for activity_id, one, other in zip(
            self._ids[left[is_close]].tolist(), first[is_close], last[is_close], strict=True
        ):
            modules = _common_modules(lender.modules[one], lender.modules[other])
            if modules and lender.backward[one] == lender.backward[other]:
                rows.append(Enclosed(activity_id, modules, bool(lender.backward[one])))
        return rows


@cache
def _common_modules(one: str, other: str) -> str | None:
    """Return the modules that two chains share. A root alone says nothing, as the two may be in two calls of it."""
    pairs = takewhile(lambda pair: pair[0] == pair[1], zip(json.loads(one), json.loads(other), strict=False))
    shared = [module for module, _ in pairs]
    return json.dumps(shared) if len(shared) > 1 else None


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


def _lenders_of(process: int, rank: int | None, others: Sequence[Facts], stretches: Sequence[Stretch]) -> list[int]:
    """Return a process's own stretches, the latest first. If it has none, those of another run or rank stand in."""
    owner = process if others or any(each.process == process for each in stretches) else stretches[0].process
    own = [len(others) + number for number, each in enumerate(stretches) if each.process == owner]
    return [*reversed(own), *lenders.of_rank(rank, others)]


def _borrow(borrower: _Borrower, available: list[_Lender], call_ns: Array) -> None:
    """Try the surer ways first."""
    for may_be_part in False, True:
        for lender in filter(borrower.is_same_program, available):
            borrower.match_passes(lender, may_be_part)
    for lender in available:
        borrower.match_exactly(lender)
    borrower.attach_helpers(call_ns)


@node(
    "lending names",
    reads=["_activities", "_synchronisations", OWN_SITES, NAMED, KERNEL_NAMES, PROCESSES],
    makes=[LOANS, ENCLOSED, FIRST_LENDER, LENT, LENT_WAITS],
)
def lend_names(context: Context) -> None:
    """Find for each activity the named one that holds the same place in the sequence of launches."""
    others, stretches = lenders.other_runs(context.workspace.inputs), context.read(NAMED)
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
    lender_of, loans, enclosed = cache(lambda number: _Lender(context, number)), [np.empty((5, 0), np.int64)], []
    for number, own in groups(process).items():
        kernels, which = np.unique(kernel[own], return_inverse=True)
        launches = _Launches.of([names.get(each, "") for each in kernels.tolist()], which, shape[own])
        borrower = _Borrower(ids[own], launches, is_named[own])
        numbers = _lenders_of(number, context.read(PROCESSES)[number].rank, others, stretches)
        available = [lender for lender in map(lender_of, numbers) if len(lender.position)]
        _borrow(borrower, available, call_ns[own])
        loans += map(borrower.loans, available)
        enclosed += [row for lender in available for row in borrower.enclosed(lender)]
    context.write_arrays(LOANS, **dict(zip(LOANS.schema.names, np.concatenate(loans, axis=1), strict=True)))
    context.write(ENCLOSED, enclosed)
    context.write(FIRST_LENDER, [FirstLender("" if stretches else others[0].label, is_same_run=bool(stretches))])
