"""The data of the page's chart of memory: its level by kind over the recorded steps, and the owners of its peak."""

from kpipe.reporting import memory_words
from kpipe.reporting.html.payload import Memory, MemoryLevel, MemoryOwner
from kpipe.reporting.html.scope import Scope, typed

_MOST_LEVELS, _MOST_OWNERS = 500, 200
# Of the moments that share a pixel, the fullest is drawn.
_LEVELS = """
FROM memory WHERE {where}
QUALIFY row_number() OVER (
    PARTITION BY floor((time_ns - $1) / $2) ORDER BY allocated_bytes DESC, reserved_bytes DESC, time_ns
) = 1 ORDER BY time_ns
"""


def data(scope: Scope) -> Memory | None:
    """Return it for a view, or None if nothing is known of that GPU's memory."""
    use = memory_words.fullest(scope.connection, scope.where)
    where = memory_words.own_rows(use) if use else f"rank IS NULL AND {scope.on_gpu}"
    (extent,) = scope.rows(f"SELECT min(time_ns) AS first_ns, max(time_ns) AS last_ns FROM memory WHERE {where}")
    if extent["first_ns"] is None:
        return None
    width_ns = max(1, extent["last_ns"] - extent["first_ns"]) / scope.most(_MOST_LEVELS)
    parts = scope.rows(f"FROM memory_peak WHERE {where}")
    owners = scope.largest(parts, "kind module operator location model_location", "bytes", _MOST_OWNERS, kept="kind")
    lines = [" · ".join(memory_words.headline(use)) + ".", *memory_words.notes(scope.connection, use)] if use else []
    return Memory(
        levels=typed(MemoryLevel, scope.rows(_LEVELS.format(where=where), extent["first_ns"], width_ns)),
        owners=typed(MemoryOwner, owners),
        caption=" ".join(lines) or "This is the driver's count, for all processes on the GPU.",
    )
