"""One of the two runs in a comparison: its launches, idle time and energy, by phase."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from kpipe.errors import KpipeError
from kpipe.models.changes import Cell
from kpipe.store.run import Run, querying, records

Row = dict[str, Any]

# A loop's launches of one shape can do unlike work, which is no noise. So the noise is judged from ten batches in
# order of time, each of which has the same mix.
_LAUNCHES = """
WITH numbered AS (
    SELECT *, ntile(10) OVER (PARTITION BY path, kernel_id, shape ORDER BY start_ns) AS batch FROM (
        SELECT coalesce(path, '') AS path, kernel_id, hash(grid_x, grid_y, grid_z, block_x, block_y, block_z) AS shape,
            work_id, l.start_ns, duration_ns, l.energy_j
        FROM launches l LEFT JOIN phases USING (phase_id)
    )
),
batches AS (
    SELECT path, kernel_id, shape, batch, round(8 * log2(flops + 1)) AS work, count(*) AS n, sum(duration_ns) AS ns,
        sum(energy_j) AS joules, min(start_ns) AS first_ns,
        bool_and(bound IS NOT DISTINCT FROM 'memory' AND note IS NULL) AS on_memory
    FROM numbered LEFT
        JOIN (SELECT work_id, flops, bound, note FROM roofline WHERE kernel_id IS NOT NULL) USING (work_id)
    GROUP BY ALL
)
SELECT path, kernel_id, shape, work, sum(n) AS launches, sum(ns) AS ns, sum(joules) AS joules,
    min(first_ns) AS first_ns,
    coalesce(var_samp(ns / n) / count(*) * sum(n) ** 2, (0.02 * sum(ns)) ** 2) AS variance,
    bool_and(on_memory) AS on_memory
FROM batches GROUP BY ALL
"""
_SUMS = """
SELECT '' AS path, kernel_id, 0 AS shape, NULL AS work, launches, total_ns AS ns, NULL AS joules, 0 AS first_ns,
    if(launches > 1 AND stddev_ns IS NOT NULL, stddev_ns ** 2 * launches, (0.02 * total_ns) ** 2) AS variance,
    false AS on_memory
FROM kernels WHERE total_ns IS NOT NULL
"""
_IDLE = """
SELECT coalesce(path, '') AS path, sum(duration_ns) AS ns, min(i.start_ns) AS first_ns,
    arg_min(duration_ns, i.start_ns) AS first_gap_ns,
    sum(duration_ns::DOUBLE ** 2) - sum(duration_ns) ** 2 / count(*) AS variance
FROM idle i LEFT JOIN phases USING (phase_id) GROUP BY path, i.gpu
"""
_PHASES = """
SELECT path, min(depth) AS depth, sum(instances) AS instances, sum(busy_ns) AS busy_ns, sum(kernel_ns) AS kernel_ns,
    sum(energy_j) AS energy_j, sum(energy_high_j - energy_j) AS margin_j
FROM phases WHERE kind = 'push_pop' AND busy_ns > 0 GROUP BY path
"""
_WHOLE = """
SELECT count(*) AS cards, sum(busy_ns) AS busy_ns, sum(idle_ns) AS idle_ns, avg(clock_hz) AS clock_hz,
    if(count(energy_j) = count(*), sum(energy_j), NULL) AS energy_j, sum(energy_high_j - energy_j) AS margin_j,
    string_agg(DISTINCT name, ', ' ORDER BY name) AS models, list(uuid ORDER BY uuid) AS uuids,
    max(power_limit_w) AS limit_w
FROM gpus JOIN summary USING (gpu)
"""


def ancestors(path: str) -> Iterator[str]:
    """The path, those above it, and last '', which stands for the whole run."""
    while path:
        yield path
        path = path.rpartition("/")[0]
    yield ""


@dataclass
class Amount:
    value: float
    noise: float


class Side:
    def __init__(self, run: Run) -> None:
        self.run = run
        with querying([run]) as connection:
            self.kernels = {row["kernel_id"]: row for row in records(connection, "FROM kernels")}
            rows = records(connection, _LAUNCHES) or records(connection, _SUMS)
            gaps = records(connection, _IDLE)
            self.phases = {row["path"]: row for row in records(connection, _PHASES)}
            self.whole = records(connection, _WHOLE)[0]
            self._margins = dict(
                connection.execute(
                    "SELECT kernel_id, sum(energy_high_j) / sum(energy_j) - 1 FROM energy WHERE energy_j > 0 GROUP BY 1"
                ).fetchall()
            )
        if not rows:
            raise KpipeError(f"{run.path} has no timed kernels, so there is nothing to compare")
        self.known_as: dict[int, int] = {}  # for kernels that the other run has under another id
        self.by_work: set[int] = set()  # kernels whose launches are told apart by their FLOPs too
        self.inside: dict[str, list[Row]] = defaultdict(list)
        self._gaps: dict[str, list[Row]] = defaultdict(list)
        for found, index in (rows, self.inside), (gaps, self._gaps):
            for row in found:
                for path in ancestors(row["path"]):
                    index[path].append(row)

    def key(self, row: Row) -> int:
        return self.known_as.get(row["kernel_id"]) or int(row["kernel_id"])

    def fully_counted(self) -> set[int]:
        return set(map(self.key, self.inside[""])) - {self.key(row) for row in self.inside[""] if row["work"] is None}

    def cells(self, path: str, steps: float) -> list[Cell]:
        return [
            Cell(
                self.key(row),
                (row["shape"], row["work"] if self.key(row) in self.by_work else None),
                row["launches"] / steps,
                row["ns"] / steps,
                row["variance"] / steps**2,
                not row["on_memory"],
            )
            for row in self.inside[path]
        ]

    def busy(self, path: str, steps: float) -> float | None:
        busy_ns = (self.phases.get(path, {"busy_ns": 0}) if path else self.whole)["busy_ns"]
        return None if busy_ns is None else busy_ns / steps

    def idle(self, path: str, steps: float) -> Amount | None:
        """The gaps before its work, less the one before its very first: that belongs to whatever came earlier."""
        if self.whole["idle_ns"] is None:
            return None
        began = min((row["first_ns"] for row in self.inside[path]), default=0) if path else -math.inf
        ns = variance = 0.0
        for row in self._gaps[path]:
            early = row["first_gap_ns"] * (row["first_ns"] < began)
            ns, variance = ns + row["ns"] - early, variance + max(0, row["variance"] - early**2)
        return Amount(ns / steps, math.sqrt(variance) / steps)

    def energy(self, path: str, steps: float) -> Amount | None:
        if self.whole["energy_j"] is None:
            return None
        row = self.phases.get(path, {}) if path else self.whole
        return Amount((row.get("energy_j") or 0) / steps, (row.get("margin_j") or 0) / steps)

    def kernel_energy(self, path: str, steps: float) -> dict[int, Amount]:
        found: dict[int, Amount] = defaultdict(lambda: Amount(0, 0))
        for row in self.inside[path]:
            joules = (row["joules"] or 0) / steps
            found[self.key(row)].value += joules
            found[self.key(row)].noise += joules * self._margins.get(row["kernel_id"], 0)
        return found
