"""Gives each activity its site: the operator, the module and the place in the user's code that asked for it.

A framework's own trace says so directly, and so does one of the host that is joined to nsys's. Other launches borrow
from those, or else have what the operators' NVTX ranges say.
"""

import json
import re
from collections.abc import Hashable
from dataclasses import dataclass

from kpipe.analysis.attribution import operator_ranges
from kpipe.analysis.attribution.classifier import category_of_operator
from kpipe.analysis.attribution.joining import OWN_SITES
from kpipe.analysis.attribution.lending import ENCLOSED, LENT, LOANS
from kpipe.analysis.attribution.nvtx import GRAPH_RANGE_ID, RANGE_ID, RANGE_TREE
from kpipe.analysis.merge.processes import PROCESSES
from kpipe.analysis.roofline.formulas.inputs import Inputs
from kpipe.core import jax_scopes
from kpipe.core.arrays import NONE
from kpipe.engine.context import Context
from kpipe.engine.declarations import Table, node
from kpipe.facts.schema import SITE_COLUMNS


@dataclass
class Site:
    """All that is known of where some activities of one process on one GPU were asked for."""

    site_id: int
    process: int
    gpu: int
    operator_id: int | None = None
    operator: str | None = None
    operator_category: str | None = None
    arguments: str | None = None
    shapes: str | None = None
    dtypes: str | None = None
    result_size: list[int] | None = None  # of a convolution of which only the inputs' sizes are recorded
    module_id: int | None = None
    module_ids: list[int] | None = None  # its module, and all around that
    backward: bool | None = None
    recomputed: bool | None = None
    location: str | None = None
    model_location: str | None = None
    collective: str | None = None
    message_bytes: int | None = None
    group_size: int | None = None


@dataclass
class Module:
    """A module of one process, on one GPU."""

    module_id: int
    parent_id: int | None
    process: int
    gpu: int
    path: str
    class_name: str


@dataclass
class OperatorRange:
    """An activity, and the operator's NVTX range in which it was asked for or captured."""

    activity_id: int
    range_id: int


@dataclass
class Result:
    """The size of what the operator in an NVTX range returned."""

    range_id: int
    result_size: list[int]


_RESULTS = Table("_convolution_results", Result)
SITES = Table("_site_rows", Site)
MODULES = Table("_module_rows", Module)
_IN_RANGES = Table("_in_operator_ranges", OperatorRange)
_SIGHTINGS = "_site_sightings"
ACTIVITY_SITES = "_activity_sites"  # activity_id, site_id and operator_call, for the activities that have a site

_COLUMNS = ", ".join(SITE_COLUMNS)
_PLACE_COLUMNS = ["modules", "backward", "recomputed", "location", "model_location"]
_OF_THE_PLACE = ", ".join(f"if(is_own_place, own.{name}, borrowed.{name}) AS {name}" for name in _PLACE_COLUMNS)
_OF_THE_OPERATOR = ", ".join(
    f"if(is_own, own.{name}, coalesce(borrowed.{name}, own.{name})) AS {name}"
    for name in ["operator_call", *SITE_COLUMNS]
    if name not in _PLACE_COLUMNS
)
# A range's text is taken without the numbers that differ from call to call.
_SIGHTINGS_QUERY = rf"""
WITH own AS (
    SELECT activity_id, operator_call, {_COLUMNS}
    FROM _activities JOIN (SELECT DISTINCT ON (process, correlation_id, start_ns) * FROM {OWN_SITES})
        USING (process, correlation_id, start_ns)
),
borrowed AS (
    SELECT * EXCLUDE (has_same_shapes) REPLACE (if(has_same_shapes, arguments, NULL) AS arguments) FROM (
        SELECT activity_id, _loans.operator_call, {_COLUMNS}, has_same_shapes
        FROM _loans JOIN {LENT} USING (lender, position)
    )
    UNION ALL BY NAME FROM _enclosed
),
-- A launch's own operator outranks a lender's, unless it is the same one and only the lender has its shapes.
paired AS (
    SELECT activity_id, own, borrowed,
        own.arguments IS NOT NULL OR (own.operator IS NOT NULL AND own.operator IS DISTINCT FROM borrowed.operator)
            AS is_own,
        own.activity_id IS NOT NULL AND coalesce(borrowed.modules, borrowed.location, borrowed.model_location) IS NULL
            AS is_own_place
    FROM own FULL JOIN borrowed USING (activity_id)
),
named AS (SELECT activity_id, {_OF_THE_OPERATOR}, {_OF_THE_PLACE} FROM paired),
-- A range's text counts where nothing else is known, or nothing else has the sizes.
ranged AS (
    SELECT activity_id, -1 - (hash(range_id, if(in_graph, call_ns, 0)) >> 1)::BIGINT AS range_call, result_size,
        regexp_replace(name, ', (op_id|seq|stashed seq) ?= ?-?\d+|, input_op_ids = .*', '', 'g') AS text
    FROM _in_operator_ranges JOIN (FROM _ranges WHERE kind = 'operator') USING (range_id)
        JOIN _activities USING (activity_id) LEFT JOIN named USING (activity_id)
        LEFT JOIN _convolution_results USING (range_id)
    WHERE named.activity_id IS NULL OR (arguments IS NULL AND contains(name, ', sizes = '))
)
SELECT activity_id, process, gpu, coalesce(range_call, operator_call) AS operator_call, text, result_size, {_COLUMNS},
    (hash(process, gpu, text, result_size, {_COLUMNS}) >> 1)::BIGINT AS site_id
FROM named FULL JOIN ranged USING (activity_id) JOIN _activities USING (activity_id)
"""
_NO_SIGHTINGS = "SELECT 0::BIGINT AS activity_id, 0::BIGINT AS site_id, 0::BIGINT AS operator_call LIMIT 0"
_DISTINCT_SITES = f"""
SELECT site_id, process, gpu, text, result_size, {_COLUMNS} FROM {_SIGHTINGS} GROUP BY ALL ORDER BY min(activity_id)
"""
_WITH_CONVOLUTIONS = """
SELECT list((range_id, parent_id, name)) FROM _ranges JOIN _range_tree USING (range_id) WHERE kind = 'operator'
GROUP BY process HAVING bool_or(contains(name, 'conv') AND contains(name, ', sizes = '))
"""


class _Numbering:
    """Numbers operators and modules as their sites come by."""

    def __init__(self) -> None:
        self.modules: dict[Hashable, Module] = {}
        self._operators: dict[Hashable, int] = {}

    def place_in_modules(self, site: Site, chain: list[tuple[str, str]]) -> None:
        site.module_ids = []
        for path, class_name in chain:
            new = Module(len(self.modules), site.module_id, site.process, site.gpu, path, class_name)
            site.module_id = self.modules.setdefault((site.process, site.gpu, site.module_id, path), new).module_id
            site.module_ids.append(site.module_id)

    def number_operator(self, site: Site) -> None:
        if site.operator:
            site.operator_category = category_of_operator(site.operator)
            key = site.process, site.gpu, site.operator, site.shapes, site.dtypes
            site.operator_id = self._operators.setdefault(key, len(self._operators))


def _read_range_text(site: Site, text: str) -> list[tuple[str, str]]:
    """Fill in what the text of an operator's range says, and return the modules that it names."""
    if text.startswith(("Thunk:#", "Xla")):
        fields = dict(re.findall(r"[#,](\w+)=([^,#]*)", text))
        scoped = jax_scopes.parse(fields.get("name") or fields.get("hlo_op") or text.partition(":")[0])
        site.operator, site.backward = scoped.operator, scoped.backward
        return scoped.modules
    sizes = operator_ranges.sizes_in(text)
    site.operator, site.shapes = operator_ranges.name_in(text), None if sizes is None else json.dumps(sizes)
    return []


def _find_operator_ranges(context: Context) -> None:
    is_frameworks = any(process.is_frameworks for process in context.read(PROCESSES))
    if is_frameworks or not context.value("SELECT EXISTS (FROM _ranges WHERE kind = 'operator')"):
        context.write(_IN_RANGES, [])
        context.write(_RESULTS, [])
        return
    results = (
        each for (ranges,) in context.tuples(_WITH_CONVOLUTIONS) for each in operator_ranges.convolution_results(ranges)
    )
    context.write(_RESULTS, [Result(*each) for each in results])
    range_id, captured_in = context.column(RANGE_ID).copy(), context.column(GRAPH_RANGE_ID)
    range_id[captured_in != NONE] = captured_in[captured_in != NONE]
    (inside,) = (range_id != NONE).nonzero()
    context.write_arrays(_IN_RANGES, activity_id=inside, range_id=range_id[inside])


@node(
    "operators and modules",
    reads=["_activities", OWN_SITES, "_ranges", PROCESSES, LOANS, ENCLOSED, LENT, RANGE_TREE, RANGE_ID, GRAPH_RANGE_ID],
    makes=[SITES, MODULES, ACTIVITY_SITES, _IN_RANGES, _RESULTS, _SIGHTINGS, "has_sites()"],
)
def find_sites(context: Context) -> None:
    """List the distinct sites, and tie the activities to them."""
    _find_operator_ranges(context)
    has_none = context.is_empty(OWN_SITES, LOANS, ENCLOSED, _IN_RANGES)
    context.create_view(_SIGHTINGS, _NO_SIGHTINGS if has_none else _SIGHTINGS_QUERY)
    context.create_table(ACTIVITY_SITES, f"SELECT activity_id, site_id, operator_call FROM {_SIGHTINGS}")
    numbering, sites = _Numbering(), []
    for site_id, process, gpu, text, result_size, *values in [] if has_none else context.tuples(_DISTINCT_SITES):
        known = dict(zip(SITE_COLUMNS, values, strict=True))
        chain = json.loads(known.pop("modules") or "[]")
        site = Site(site_id, process, gpu, result_size=result_size, **known)
        if text:
            chain = _read_range_text(site, text) or chain
        elif inputs := Inputs.parse(site.arguments):
            site.shapes, site.dtypes = json.dumps(inputs.shapes), json.dumps(inputs.dtypes)
        numbering.place_in_modules(site, chain)
        numbering.number_operator(site)
        sites.append(site)
    context.write(SITES, sites)
    context.create_macro("has_sites()", bool(sites))
    context.write(MODULES, list(numbering.modules.values()))
