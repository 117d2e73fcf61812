"""Finds out which kernel of the trace each of ncu's profiles is of.

Where both tools give the mangled name, the kernel has one id already. Otherwise their demangled names are compared
loosely, and if that leaves several kernels, the launch's grid and block may leave one.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass

from kpipe.analysis.merge.placement import PLACEMENTS, placed_inputs, select
from kpipe.analysis.merge.stored_facts import kernel_names
from kpipe.core.kernel_names import demangle, loose
from kpipe.engine.context import Context
from kpipe.engine.declarations import Table, node
from kpipe.facts.schema import SHAPE_COLUMNS


@dataclass
class KernelName:
    """The spellings of one kernel."""

    kernel_id: int
    name: str
    short_name: str
    mangled_name: str | None


@dataclass
class Alias:
    """A kernel as ncu spells it, and a kernel of the trace that it may be."""

    kernel_id: int
    traced_id: int


@dataclass
class _Shape:
    kernel_id: int
    grid_x: int | None
    grid_y: int | None
    grid_z: int | None
    block_x: int | None
    block_y: int | None
    block_z: int | None


KERNEL_NAMES = Table("_kernel_names", KernelName)
ALIASES = Table("_aliases", Alias)
_CANDIDATE_SHAPES = Table("_candidate_shapes", _Shape)
RESOLVED_PROFILES = "_resolved_profiles"  # as _profiles, with the trace's kernel_id wherever one is found

_SAME_SHAPE = " AND ".join(f"coalesce(p.{column} = s.{column}, true)" for column in SHAPE_COLUMNS)
_RESOLVE = f"""
WITH ambiguous AS (FROM _aliases QUALIFY count(*) OVER (PARTITION BY kernel_id) > 1),
resolved AS (
    SELECT profile_id, min(traced_id) AS traced_id FROM _profiles p JOIN _aliases a USING (kernel_id)
    WHERE a.kernel_id NOT IN (SELECT kernel_id FROM ambiguous)
        OR EXISTS (FROM _candidate_shapes s WHERE s.kernel_id = a.traced_id AND {_SAME_SHAPE})
    GROUP BY ALL HAVING count(*) = 1
)
SELECT * EXCLUDE (traced_id) REPLACE (coalesce(traced_id, kernel_id) AS kernel_id)
FROM _profiles LEFT JOIN resolved USING (profile_id) ORDER BY profile_id
"""


def _aliases(traced: dict[int, KernelName], profiled: dict[int, KernelName]) -> list[Alias]:
    unknown = [kernel for kernel in profiled.values() if kernel.kernel_id not in traced]
    if not unknown:
        return []
    by_spelling = defaultdict(list)
    for kernel in traced.values():
        for spelling in {loose(kernel.name), loose(demangle(kernel.mangled_name or kernel.name))}:
            by_spelling[spelling].append(kernel.kernel_id)
        if kernel.short_name != kernel.name:  # ncu prints just this with `--print-kernel-base function`
            by_spelling[kernel.short_name].append(kernel.kernel_id)
    return [Alias(kernel.kernel_id, traced_id) for kernel in unknown for traced_id in by_spelling[loose(kernel.name)]]


def _find_candidate_shapes(context: Context, aliases: list[Alias]) -> None:
    """List the grids and blocks that the trace has of the kernels among which a name does not decide."""
    candidates = Counter(alias.kernel_id for alias in aliases)
    wanted = tuple(alias.traced_id for alias in aliases if candidates[alias.kernel_id] > 1)
    shapes = set()
    for placement, facts in placed_inputs(context) if wanted else ():
        activities = f"({select(placement, facts, 'activities')}) WHERE kernel_id IN {wanted}"
        shapes.update(context.tuples(f"SELECT DISTINCT kernel_id, {', '.join(SHAPE_COLUMNS)} FROM {activities}"))
    context.write(_CANDIDATE_SHAPES, [_Shape(*shape) for shape in shapes])


@node(
    "kernel names",
    reads=[PLACEMENTS, "_profiles"],
    makes=[KERNEL_NAMES, ALIASES, _CANDIDATE_SHAPES, RESOLVED_PROFILES],
)
def reconcile_kernels(context: Context) -> None:
    """List each kernel once, and give every profile the id that its kernel has in the trace."""
    traced: dict[int, KernelName] = {}
    profiled: dict[int, KernelName] = {}
    for placement, facts in placed_inputs(context):
        known = profiled if facts.kind == "counters" else traced
        for own_id, name, short_name, mangled_name in kernel_names(facts):
            kernel_id = placement.kernel_ids.get(own_id, own_id)
            if kernel_id not in known or (mangled_name and not known[kernel_id].mangled_name):
                known[kernel_id] = KernelName(kernel_id, name, short_name, mangled_name)
    context.write(KERNEL_NAMES, list((profiled | traced).values()))
    aliases = _aliases(traced, profiled)
    context.write(ALIASES, aliases)
    _find_candidate_shapes(context, aliases)
    context.create_table(RESOLVED_PROFILES, _RESOLVE)
