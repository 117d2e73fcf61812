"""The data of the page's flame graph, roofline, tables and details: where one step's time and energy go."""

from collections import defaultdict

from kpipe.core.database import Row
from kpipe.reporting import module_tree
from kpipe.reporting.html.payload import Breakdown, Kernel, Leaf, Module, Operator, PhaseTime, Point, PointPart
from kpipe.reporting.html.scope import MAIN_CLASS, Scope, typed
from kpipe.store.query import answer, create_answer

_MOST_KERNELS, _MOST_LEAVES, _MOST_POINTS, _MOST_PARTS = 600, 1500, 1500, 3000
_MOST_MODULES, _MOST_OPERATORS, _MOST_PHASES = 400, 300, 40
_ORIGIN = "module operator location model_location"
_TALLIES = """
CREATE OR REPLACE TABLE tallies AS FROM (FROM {all_tallies} WHERE {where})
    LEFT JOIN (SELECT operator_id, name AS operator, shapes FROM operators) USING (operator_id)
    LEFT JOIN (SELECT phase_id, path AS phase FROM phases) USING (phase_id)
"""
_KERNELS = """
WITH totals AS (
    SELECT kernel_id, sum(launches) AS launches, sum(ns) AS ns, sum(energy_j) AS energy_j FROM tallies GROUP BY ALL
),
calls AS (
    SELECT kernel_id, list(concat_ws(' ', operator, shapes) ORDER BY ns DESC)[:5] AS operators
    FROM (SELECT kernel_id, operator, shapes, sum(ns) AS ns FROM tallies WHERE operator IS NOT NULL GROUP BY ALL)
    GROUP BY ALL
),
roofs AS (
    SELECT kernel_id,
        sum(sol_ns * launches) / nullif(sum(duration_ns * launches) FILTER (sol_ns IS NOT NULL), 0) AS efficiency,
        arg_max(bound, total_ns) AS bound
    FROM roofline WHERE {on_gpu} GROUP BY ALL
),
joules AS (
    SELECT kernel_id, energy_low_j / energy_j AS low, energy_high_j / energy_j AS high, method
    FROM energy WHERE {on_gpu} AND energy_j > 0
)
SELECT totals.*, ns / sum(ns) OVER () AS share, energy_j * low AS energy_low_j, energy_j * high AS energy_high_j,
    method, efficiency, bound, operators
FROM totals LEFT JOIN calls USING (kernel_id) LEFT JOIN roofs USING (kernel_id) LEFT JOIN joules USING (kernel_id)
ORDER BY ns DESC NULLS LAST, kernel_id LIMIT ?
"""
_LEAVES = """
SELECT module_id, if(module_id IS NULL, phase, NULL) AS phase, operator, location, model_location, kernel_id,
    sum(ns) AS ns, sum(energy_j) AS energy_j
FROM tallies GROUP BY ALL
"""
_POINTS = """
SELECT work_id, kernel_id, if(kernel_id IS NULL, label, NULL) AS range_name, pipe, intensity, flops_per_s, bytes_per_s,
    duration_ns, efficiency, bound, note, work_source, peak_flops_per_s, peak_bytes_per_s, ns
FROM roofline JOIN (SELECT work_id, sum(ns) AS ns FROM tallies GROUP BY ALL) USING (work_id)
WHERE (intensity > 0 AND flops_per_s > 0 AND pipe IS NOT NULL) OR (flops = 0 AND bytes_per_s > 0)
ORDER BY ns DESC, work_id LIMIT ?
"""
_POINT_PARTS = """
SELECT work_id, module_id, operator, location, model_location, phase, sum(ns) AS ns FROM tallies
WHERE work_id IN (SELECT unnest(?::BIGINT[])) GROUP BY ALL
"""
_PHASE_TIMES = """
WITH own AS (
    SELECT phase, sum(ns) AS ns, bool_or(work_id IN (SELECT unnest(?::BIGINT[]))) AS has_points
    FROM tallies GROUP BY ALL
),
main AS (SELECT path FROM phases WHERE {where} AND launches > 0 ORDER BY kernel_ns DESC, path LIMIT ?)
SELECT path, sum(ns) AS ns FROM main JOIN own ON starts_with(phase || '/', path || '/')
GROUP BY path HAVING bool_or(has_points) ORDER BY path
"""
_OPERATORS = """
SELECT name, shapes, efficiency, ns, t.energy_j
FROM operators
    JOIN (SELECT operator_id, sum(ns) AS ns, sum(energy_j) AS energy_j FROM tallies GROUP BY ALL) t USING (operator_id)
ORDER BY ns DESC, operator_id LIMIT ?
"""


def tally(scope: Scope) -> None:
    """Make the table `tallies` for a view. The other functions here read it."""
    all_tallies = create_answer(scope.connection, "work_tallies")
    scope.connection.execute(_TALLIES.format(all_tallies=all_tallies, where=scope.in_class))


def _in_other_class(scope: Scope, rows: list[Row]) -> list[Row]:
    """Return the modules that run in a class other than the main one, with their figures for one of its steps."""
    ns, joules = defaultdict[int | None, float](float), defaultdict[int | None, float](float)
    for own in scope.rows("SELECT module_id, sum(ns) AS ns, sum(energy_j) AS energy_j FROM tallies GROUP BY ALL"):
        ns[own["module_id"]], joules[own["module_id"]] = own["ns"], own["energy_j"] or 0
    whole_ns = sum(ns.values())
    for row in reversed(rows):  # children come after their parents
        ns[row["parent_id"]] += ns[row["module_id"]]
        joules[row["parent_id"]] += joules[row["module_id"]]

    def figures(row: Row) -> Row:
        time, factor = ns[row["module_id"]], row["energy_j"] and joules[row["module_id"]] / row["energy_j"]
        ends = {end: factor * row[end] if factor and row[end] else None for end in ("energy_low_j", "energy_high_j")}
        shares = {"time_share": time / max(whole_ns, 1), "energy_j": joules[row["module_id"]] or None}
        return {**row, **ends, **shares, "forward_ns": time, "backward_ns": 0}

    return [figures(row) for row in rows if ns[row["module_id"]]]


def modules(scope: Scope) -> tuple[list[Module], dict[int, int]]:
    """Return the weightiest classes of module, and for each module the position of its class or of one around it."""
    rows, is_main = answer(scope.connection, "step_modules", where=scope.where), scope.class_key == MAIN_CLASS
    alike = module_tree.by_class(rows if is_main else _in_other_class(scope, rows))
    folded = {chain: module_tree.fold(members) for chain, members in alike.items()}
    chains = module_tree.in_tree_order(folded, scope.most(_MOST_MODULES))
    positions = {chain: position for position, chain in enumerate(chains)}
    module_of: dict[int, int] = {}
    for chain, members in alike.items():
        nearest = next((chain[:length] for length in range(len(chain), 0, -1) if chain[:length] in positions), None)
        if nearest:
            module_of |= dict.fromkeys((member["module_id"] for member in members), positions[nearest])
    described = (
        folded[chain]
        | {"text": chain[-1], "parent": positions.get(chain[:-1])}
        | {"paths": [member["path"] for member in alike[chain][:3]]}
        | ({} if is_main else {"forward_ns": None, "backward_ns": None})
        for chain in chains
    )
    return typed(Module, described), module_of


def data(scope: Scope) -> Breakdown:
    """Return the view's kernels, operators, roofline and flame graph."""
    points = typed(Point, scope.rows(_POINTS, scope.most(_MOST_POINTS)))
    work_ids = [point["work_id"] for point in points]
    leaves = scope.largest(scope.rows(_LEAVES), f"{_ORIGIN} phase kernel_id", "ns energy_j", _MOST_LEAVES, "module")
    parts = scope.rows(_POINT_PARTS, work_ids)
    phases = scope.rows(_PHASE_TIMES.format(where=scope.where), work_ids, scope.most(_MOST_PHASES))
    return Breakdown(
        kernels=typed(Kernel, scope.rows(_KERNELS.format(on_gpu=scope.on_gpu), scope.most(_MOST_KERNELS))),
        leaves=typed(Leaf, leaves),
        points=points,
        point_parts=typed(
            PointPart, scope.largest(parts, f"{_ORIGIN} phase work_id", "ns", _MOST_PARTS, "work_id module")
        ),
        phase_times=typed(PhaseTime, phases),
        operators=typed(Operator, scope.rows(_OPERATORS, scope.most(_MOST_OPERATORS))),
    )
