"""Updates a stored run in the ways that leave its large tables as they are.

Those are other items or prices, and what a capture learns after its trace has been analysed: the final peak of memory,
and findings of its own.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pyarrow.parquet as pq

from kpipe.analysis import arguments, running
from kpipe.analysis.merge import lenders
from kpipe.core import database
from kpipe.core.findings import Finding
from kpipe.core.options import Options
from kpipe.engine import graph
from kpipe.engine.context import Context
from kpipe.engine.declarations import Node, Table
from kpipe.engine.sql_nodes import FINDINGS
from kpipe.facts.model import GpuInfo
from kpipe.store import catalogue
from kpipe.store.manifest import InputEntry, Manifest
from kpipe.version import VERSION

_OPTIONS = {"items", "price_per_gpu_hour", "price_per_kwh"}
_FIGURES = """
WITH latest AS (
    SELECT gpu, sum(bytes) AS bytes, bool_and(is_final) AS is_final
    FROM (SELECT DISTINCT gpu, pid FROM {launches} WHERE step_id IS NOT NULL) JOIN {gpus} g USING (gpu)
        JOIN _peaks p USING (pid)
    WHERE coalesce(g.host = p.host, true) GROUP BY gpu
)
SELECT s.* EXCLUDE (items_per_s, energy_per_item_j)
    REPLACE (coalesce(bytes, peak_memory_bytes) AS peak_memory_bytes,
        coalesce(is_final, peak_is_final) AS peak_is_final)
FROM {summary} s LEFT JOIN latest USING (gpu)
"""


@dataclass
class _Peak:
    host: str | None
    pid: int | None
    bytes: int
    is_final: bool


_PEAKS, _ADDED = Table("_peaks", _Peak), Table("_added_findings", Finding)


def _file(run: Path, table: str) -> Path:
    return run / "tables" / f"{table}.parquet"


def gpus_of(run: Path) -> Sequence[GpuInfo]:
    """Return as much of a stored run's GPUs as chooses their calibrations."""
    with _file(run, "gpus").open("rb") as file:
        return [GpuInfo(**row) for row in pq.ParquetFile(file).read(["name", "sm_count"]).to_pylist()]


def is_enough(run: Path, stored: Manifest, inputs: Sequence[InputEntry], options: Options) -> bool:
    """Say whether items or prices have changed and nothing else. With no change at all, every table is built again."""
    sizes = {name: _file(run, name).stat().st_size for name in catalogue.tables() if _file(run, name).exists()}
    is_whole = sizes.keys() == catalogue.tables().keys() and sizes == stored.get("table_bytes")
    if not is_whole or stored["kpipe"] != VERSION or stored["status"] == "recording" or stored["inputs"] != inputs:
        return False
    with _file(run, "summary").open("rb") as file:  # an earlier release may have stored fewer columns
        if len(pq.read_schema(file)) != len(catalogue.tables()["summary"].columns):
            return False
    wanted = arguments.to_keep(options, gpus_of(run))
    changed = {name for name, value in wanted.items() if stored["options"].get(name) != value}
    return bool(changed) and changed <= _OPTIONS


def _open_figures(run: Path, context: Context) -> None:
    """Make the view that `summary` is built from: its stored rows, with the peaks that the hook's logs have now."""
    logs = [(log, log.operator_pass or {}) for log in lenders.logs(context.inputs)]
    peaks = [
        _Peak(log.host, log.processes[0].pid, int(figures["peak_memory_bytes"]), bool(figures["peak_is_final"]))
        for log, figures in logs
        if "peak_memory_bytes" in figures
    ]
    context.write(_PEAKS, peaks)
    stored = {name: database.parquet(_file(run, name)) for name in ("summary", "launches", "gpus")}
    context.create_view("_gpu_figures", _FIGURES.format(**stored))


def _open_classes(run: Path, context: Context) -> None:
    stored = database.parquet(_file(run, "step_classes"))
    context.create_view("_class_figures", f"SELECT * EXCLUDE (items, items_per_s, energy_per_item_j) FROM {stored}")


def _open_findings(run: Path, context: Context) -> None:
    context.write(_ADDED, context.findings)
    context.create_view(FINDINGS.name, f"FROM {database.parquet(_file(run, 'findings'))} UNION FROM {_ADDED.name}")


def rebuild(run: Path, task: running.Task) -> dict[str, float]:
    """Write the tables that change into the task's folder, with its findings added. Return each node's seconds."""
    stored = [
        Node("stored figures", partial(_open_figures, run), [], [_PEAKS, "_gpu_figures"]),
        Node("stored classes", partial(_open_classes, run), [], ["_class_figures"]),
        Node("stored findings", partial(_open_findings, run), [], [_ADDED, FINDINGS]),
    ]
    targets = ["summary", "costs", "step_classes"] + ["findings"] * bool(task.findings)
    with running.build(task, targets, partial(graph.replacing, others=stored)) as (_, workspace):
        return workspace.seconds
