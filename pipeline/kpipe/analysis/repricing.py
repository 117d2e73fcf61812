"""Updates a stored run in the ways that leave its large tables as they are.

Those are other items or prices, and what a capture learns after its trace has been analysed: the final peak of memory,
and findings of its own.
"""

import time
from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from kpipe.analysis import arguments
from kpipe.analysis.merge import lenders
from kpipe.analysis.merge.inputs import define_items_and_prices
from kpipe.core import database
from kpipe.core.findings import Finding
from kpipe.core.options import Options
from kpipe.engine import sql_nodes
from kpipe.engine.context import Context, Workspace
from kpipe.facts.model import Facts, GpuInfo
from kpipe.store import catalogue
from kpipe.store.manifest import InputEntry, Manifest
from kpipe.version import VERSION

_OPTIONS = {"items", "price_per_gpu_hour", "price_per_kwh"}
_FIGURES = """
CREATE VIEW _gpu_figures AS
WITH latest AS (
    SELECT gpu, sum(bytes) AS bytes, bool_and(is_final) AS is_final
    FROM (SELECT DISTINCT gpu, pid FROM {launches} WHERE step_id IS NOT NULL) JOIN {gpus} g USING (gpu)
        JOIN peaks p USING (pid)
    WHERE coalesce(g.host = p.host, true) GROUP BY gpu
)
SELECT s.* EXCLUDE (items_per_s, energy_per_item_j)
    REPLACE (coalesce(bytes, peak_memory_bytes) AS peak_memory_bytes,
        coalesce(is_final, peak_is_final) AS peak_is_final)
FROM {summary} s LEFT JOIN latest USING (gpu)
"""


def _file(run: Path, table: str) -> Path:
    return run / "tables" / f"{table}.parquet"


def gpus_of(run: Path) -> Sequence[GpuInfo]:
    """Return as much of a stored run's GPUs as chooses their calibrations."""
    with database.connect() as connection:
        rows = database.rows(connection, f"SELECT name, sm_count FROM {database.parquet(_file(run, 'gpus'))}")
    return [GpuInfo(**row) for row in rows]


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


def _create_figures(connection: database.Connection, run: Path, inputs: Sequence[Facts]) -> None:
    """Make the view that `summary` is built from: its stored rows, with the peaks that the hook's logs have now."""
    connection.execute("CREATE TABLE peaks (host VARCHAR, pid BIGINT, bytes BIGINT, is_final BOOLEAN)")
    for log in lenders.logs(inputs):
        if "peak_memory_bytes" in (figures := log.operator_pass or {}):
            row = log.host, log.processes[0].pid, figures["peak_memory_bytes"], bool(figures["peak_is_final"])
            connection.execute("INSERT INTO peaks VALUES (?, ?, ?, ?)", row)
    stored = {name: database.parquet(_file(run, name)) for name in ("summary", "launches", "gpus")}
    connection.execute(_FIGURES.format(**stored))


def rebuild(
    run: Path, tables: Path, options: Options, inputs: Sequence[Facts], findings: Sequence[Finding]
) -> dict[str, float]:
    """Write the tables that change into the folder `tables`, with these findings added. Return each one's seconds."""
    seconds = {}
    with database.connect() as connection:
        connection.execute(catalogue.macros())
        context = Context(Workspace(connection, [], options, tables), define_items_and_prices, connection)
        define_items_and_prices.run(context)
        _create_figures(connection, run, inputs)
        connection.register("added", pa.Table.from_pylist(list(map(vars, findings)), sql_nodes.FINDINGS.schema))
        connection.execute(f"CREATE VIEW _findings AS FROM {database.parquet(_file(run, 'findings'))} UNION FROM added")
        for name in ["summary", "costs"] + ["findings"] * bool(findings):
            began = time.perf_counter()
            sql_nodes.write_public(catalogue.tables()[name], tables, context)
            seconds[f"table {name}"] = round(time.perf_counter() - began, 3)
    return seconds
