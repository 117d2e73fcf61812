"""Finds the work of the operators whose inputs a PyTorch trace records, and gives it to their main kernels."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from kpipe.analysis.attribution.sites import ACTIVITY_SITES, SITES, Site
from kpipe.analysis.merge.gpus import GPUS
from kpipe.analysis.merge.kernels import KERNEL_NAMES
from kpipe.analysis.roofline import kernel_roles, operator_work
from kpipe.analysis.roofline.ceilings import CEILINGS
from kpipe.analysis.roofline.declared_work import Claim
from kpipe.analysis.roofline.formulas import matrices, own, streaming
from kpipe.analysis.roofline.formulas.inputs import Formula, Inputs, Need
from kpipe.analysis.roofline.ncu_metrics import Work
from kpipe.core import dtypes
from kpipe.core.arrays import Array, groups
from kpipe.engine.context import Context
from kpipe.engine.declarations import Resource, Table, node

# Each of a streaming operator's kernels passes over memory, so one of them stands for all only if it dwarfs the rest.
_MAIN_STREAMING_SHARE = 0.85
_LAUNCHES = f"""
SELECT activity_id, site_id, (hash(a.process, operator_call) >> 1)::BIGINT, kernel_id, end_ns - start_ns
FROM {ACTIVITY_SITES} JOIN (FROM {SITES.name} WHERE arguments IS NOT NULL) USING (site_id)
    JOIN _activities a USING (activity_id)
WHERE kernel_id IS NOT NULL ORDER BY a.process, operator_call, activity_id
"""


@dataclass
class SiteNeed:
    """The least bytes that one call at a site must move."""

    site_id: int
    least_bytes: float | None


NEEDS = Table("_site_needs", SiteNeed)
READS: list[Resource] = [ACTIVITY_SITES, SITES, KERNEL_NAMES, GPUS, CEILINGS, "_activities"]


@cache
def _formula(operator: str) -> Formula | None:
    name = operator.removeprefix("aten::")
    formulas = matrices.FORMULAS | streaming.FORMULAS
    return next((formula for pattern, formula in formulas.items() if re.fullmatch(pattern, name)), None)


def need_of(operator: str, inputs: Inputs, own_formulas: dict[str, dict[str, str]]) -> Need | None:
    """Return what a call needs, or None if there is no formula or the trace lacks something that it asks for."""
    if operator in own_formulas:
        return own.evaluate(operator, own_formulas[operator], inputs)
    formula = _formula(operator)
    try:
        return formula(operator.removeprefix("aten::"), inputs) if formula else None
    except (ArithmeticError, LookupError, StopIteration, TypeError, ValueError):
        return None


def _work(operator: str, need: Need, kernel: str, share: float = 1) -> Work:
    flops, moved = (None if amount is None else amount * share for amount in (need.flops, need.bytes))
    pipe: str | None = "fp32"
    if need.matrix_dtype:
        # Whether fp32 matrices go to the tensor cores shows only in the kernel's name.
        is_tf32 = need.matrix_dtype == "fp32" and operator_work.dtype_in_name(kernel) == "tf32"
        pipe = dtypes.MATRIX_PIPE.get("tf32" if is_tf32 else need.matrix_dtype)
    return Work("shapes", {pipe: flops} if pipe and flops else {}, flops, moved, operator=operator)


def _claims(operator: str, need: Need, launches: Array, names: list[str], times: Array) -> Iterator[Claim]:
    """Divide the work of calls that are alike. `launches` has a row for each call and a column for each kernel."""
    workers = [column for column, name in enumerate(names) if not kernel_roles.HELPER.search(name)]
    workers = sorted(workers or range(len(names)), key=lambda column: -times[column])
    main = workers[: need.parts]
    share = kernel_roles.MAIN_SHARE if need.matrix_dtype else _MAIN_STREAMING_SHARE
    is_clear = times[main].sum() >= share * times[workers].sum()
    if need.parts > 1:
        products = [
            each
            for each in workers
            if kernel_roles.GRADIENT.search(names[each]) or kernel_roles.MATRIX.search(names[each])
        ]
        is_clear = is_clear and products == main and len(main) == need.parts
    if is_clear:
        for column in main:
            yield Claim(launches[:, column], _work(operator, need, names[column], 1 / need.parts))
    else:
        work = _work(operator, need, names[workers[0]])
        yield from (Claim(call, work, operator) for call in launches[:, sorted(workers)])


def _possible(need: Need, duration_ns: float, bytes_per_s: float | None, cache_bytes: int | None) -> Need:
    """Count two inputs that look alike as one tensor, if the GPU cannot have read both in the time."""
    if need.bytes and bytes_per_s and need.bytes > bytes_per_s * duration_ns / 1e9 + (cache_bytes or 0):
        return replace(need, bytes=need.bytes - need.doubtful_bytes)
    return need


def _alike_calls(site: Array, call: Array, kernel: Array) -> Iterator[Array]:
    """Yield the calls that have the same site and kernels, as a matrix of positions with a row for each call.

    A call with fewer kernels than its site usually has is left out. It is a piece of one whose names were lent.
    """
    firsts = np.flatnonzero(np.diff(call, prepend=call[0] - 1))
    sizes = np.diff(firsts, append=len(call))
    place = np.arange(len(call)) - np.repeat(firsts, sizes)
    pattern = np.add.reduceat(kernel * (2 * place + 1), firsts) ^ site[firsts]
    usual_size = {key: np.median(sizes[calls]) for key, calls in groups(site[firsts]).items()}
    for size, same_size in groups(sizes).items():
        for calls in groups(pattern[same_size]).values():
            if size >= usual_size[site[firsts[same_size[calls[0]]]]] // 1:
                yield firsts[same_size[calls], None] + np.arange(size)


def claims(context: Context) -> Iterator[Claim]:
    """Yield the claims, and then make the table of what each site needs."""
    sites: dict[int, Site] = {site.site_id: site for site in context.read(SITES) if site.arguments}
    needs: dict[int, SiteNeed] = {}
    ids, site_ids, call, kernel, duration = context.arrays(_LAUNCHES) if sites else [np.empty(0)] * 5
    kernel_names = {each.kernel_id: each.name for each in context.read(KERNEL_NAMES)} if sites else {}
    gpus, bandwidth = (
        context.read(GPUS),
        {each.gpu: each.peak for each in context.read(CEILINGS) if each.roof == "dram"},
    )
    for positions in _alike_calls(site_ids, call, kernel) if len(ids) else ():
        site, times = sites[site_ids[positions[0, 0]]], duration[positions].sum(axis=0)
        names = [kernel_names[kernel_id] for kernel_id in kernel[positions[0]]]
        inputs = Inputs.parse(site.arguments)
        if inputs and site.operator:
            inputs.kernel = names[np.argmax(times)]
            if need := need_of(site.operator, inputs, context.options.formulas):
                need = _possible(need, times.sum() / len(positions), bandwidth.get(site.gpu), gpus[site.gpu].l2_bytes)
                needs[site.site_id] = SiteNeed(site.site_id, need.bytes)
                yield from _claims(site.operator, need, ids[positions], names, times)
    context.write(NEEDS, list(needs.values()))


@node("unused formulas", reads=["operators"], makes=[])
def report_unused_formulas(context: Context) -> None:
    """Name the operators that the user gave a formula for, and whose inputs no rank's trace records."""
    if context.options.formulas:
        recorded = {name for (name,) in context.tuples("SELECT DISTINCT name FROM operators WHERE dtypes IS NOT NULL")}
        if unused := context.options.formulas.keys() - recorded:
            context.report("formula_unused", operators=", ".join(sorted(unused)))
