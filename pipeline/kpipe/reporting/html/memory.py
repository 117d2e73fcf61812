"""The data of the page's chart of memory: its level by kind over the recorded steps, and the owners of its peak."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from kpipe.reporting import memory_words
from kpipe.reporting.html.scope import Scope

_MOST_LEVELS, _MOST_OWNERS = 500, 200
# Of the moments that share a pixel, the fullest is drawn.
_LEVELS = """
SELECT * EXCLUDE (rank, gpu, batch_bytes) FROM memory WHERE {where}
QUALIFY row_number() OVER (
    PARTITION BY floor((time_ns - $1) / $2) ORDER BY allocated_bytes DESC, reserved_bytes DESC, time_ns
) = 1 ORDER BY time_ns
"""
_OWNERS = """
SELECT kind, module_id, coalesce(model_location, location) AS line, sum(bytes) AS bytes FROM memory_peak
WHERE {where} GROUP BY ALL
"""


def data(scope: Scope, module_of: Mapping[int, int]) -> dict[str, Any] | None:
    """Return it for a view, or None if nothing is known of that GPU's memory."""
    use = memory_words.fullest(scope.connection, scope.where)
    where = memory_words.own_rows(use) if use else f"rank IS NULL AND {scope.on_gpu}"
    (extent,) = scope.rows(f"SELECT min(time_ns) AS first_ns, max(time_ns) AS last_ns FROM memory WHERE {where}")
    if extent["first_ns"] is None:
        return None
    width_ns = max(1, extent["last_ns"] - extent["first_ns"]) / scope.most(_MOST_LEVELS)
    sizes = Counter[tuple[str, int | None, str | None]]()
    for row in scope.rows(_OWNERS.format(where=where)):
        sizes[row["kind"], module_of.get(row["module_id"]), row["line"]] += row["bytes"]
    for small, _ in sizes.most_common()[scope.most(_MOST_OWNERS) :]:
        sizes[small[0], None, None] += sizes.pop(small)
    lines = [" · ".join(memory_words.headline(use)) + ".", *memory_words.notes(scope.connection, use)] if use else []
    return {
        "levels": scope.rows(_LEVELS.format(where=where), extent["first_ns"], width_ns),
        "owners": [dict(zip(("kind", "module", "line"), key, strict=True), bytes=size) for key, size in sizes.items()],
        "caption": " ".join(lines) or "This is the driver's count, for all processes on the GPU.",
    }
