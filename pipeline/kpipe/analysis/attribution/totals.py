"""Adds to each range's totals those of the ranges inside it.

This is pointer jumping: each round hands the totals up twice as far as the last, so a thousand levels take ten rounds.
A recursive query would make a row for each range and each of its ancestors instead.
"""

from kpipe.analysis.attribution.nvtx import RANGE_TREE
from kpipe.engine.context import Context
from kpipe.engine.declarations import node

_PARENTS = """
SELECT range_id, parent_phase_id AS above FROM _range_tree JOIN _ranges USING (range_id)
WHERE kept AND kind <> 'operator' AND above IS NOT NULL
"""
_TWICE_AS_FAR = "SELECT near.range_id, far.above FROM _jumps near JOIN _jumps far ON far.range_id = near.above"
# The names of the columns say how they combine: see queries/internal/phases/own_totals.sql.
_HAND_UP = """
SELECT range_id, gpu, min(COLUMNS('^min_')), max(COLUMNS('^max_')), sum(COLUMNS('^sum_'))
FROM (
    FROM {totals} UNION ALL BY NAME
    SELECT above AS range_id, * EXCLUDE (range_id, above) FROM {totals} JOIN _jumps USING (range_id)
) GROUP BY ALL
"""


@node(
    "nested totals",
    reads=["_own_totals", RANGE_TREE, "_ranges"],
    makes=["_jumps", "_nested_totals", "_instance_totals"],
    in_parts=True,
)
def add_nested_totals(context: Context) -> None:
    """Make `_instance_totals`, which has a row for each kept range and GPU."""
    totals = "_own_totals"
    context.create_table("_jumps", _PARENTS)
    while not context.is_empty("_jumps"):
        context.create_table("_nested_totals", _HAND_UP.format(totals=totals))
        context.create_table("_jumps", _TWICE_AS_FAR)
        totals = "_nested_totals"
    context.create_view(
        "_instance_totals", f"SELECT t.*, path_id FROM {totals} t JOIN _range_tree USING (range_id) WHERE kept"
    )
