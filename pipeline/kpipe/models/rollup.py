"""Adds to each range's totals those of the ranges inside it."""

from kpipe.models.workspace import Workspace, model

_ROUND = """
CREATE OR REPLACE TABLE _own_totals AS
SELECT range_id, gpu, min(COLUMNS('first|from')), max(COLUMNS('last|_to_')), sum(COLUMNS('^sum_'))
FROM (
    FROM _own_totals UNION ALL BY NAME
    SELECT above AS range_id, * EXCLUDE (range_id, above) FROM _own_totals JOIN _jumps USING (range_id)
) GROUP BY ALL;
CREATE OR REPLACE TABLE _jumps AS SELECT a.range_id, b.above FROM _jumps a JOIN _jumps b ON b.range_id = a.above
"""


@model(needs="_own_totals _range_tree _ranges", makes="_instances")
def roll_up(space: Workspace) -> None:
    """Each round hands the totals up twice as far as the last, so a thousand levels take ten rounds."""
    space.connection.execute(
        "CREATE TABLE _jumps AS SELECT range_id, parent_phase_id AS above FROM _range_tree"
        " JOIN _ranges USING (range_id) WHERE kept AND kind <> 'operator' AND above IS NOT NULL"
    )
    while space.count("_jumps"):
        space.connection.execute(_ROUND)
    space.connection.execute(
        "CREATE VIEW _instances AS SELECT t.*, path_id FROM _own_totals t JOIN _range_tree USING (range_id) WHERE kept"
    )
