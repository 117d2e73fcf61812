"""Applies other items or prices to a stored run. They bear on `summary` and `costs` alone, so the rest is kept."""

import time
from collections.abc import Sequence
from pathlib import Path

from kpipe.analysis import arguments
from kpipe.analysis.merge.inputs import define_items_and_prices
from kpipe.core import database
from kpipe.core.options import Options
from kpipe.engine import sql_nodes
from kpipe.engine.context import Context, Workspace
from kpipe.facts.model import GpuInfo
from kpipe.store import catalogue
from kpipe.store.manifest import InputEntry, Manifest
from kpipe.version import VERSION

_OPTIONS = {"items", "price_per_gpu_hour", "price_per_kwh"}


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
    wanted = arguments.to_keep(options, gpus_of(run))
    changed = {name for name, value in wanted.items() if stored["options"].get(name) != value}
    return bool(changed) and changed <= _OPTIONS


def rebuild(run: Path, tables: Path, options: Options) -> dict[str, float]:
    """Write the two tables into the folder `tables`, and return the seconds that each took."""
    seconds = {}
    with database.connect() as connection:
        connection.execute(catalogue.macros())
        context = Context(Workspace(connection, [], options, tables), define_items_and_prices, connection)
        define_items_and_prices.run(context)
        stored = database.parquet(_file(run, "summary"))
        connection.execute(
            f"CREATE VIEW _gpu_figures AS SELECT * EXCLUDE (items_per_s, energy_per_item_j) FROM {stored}"
        )
        for name in "summary", "costs":
            began = time.perf_counter()
            sql_nodes.write_public(catalogue.tables()[name], tables, context)
            seconds[f"table {name}"] = round(time.perf_counter() - began, 3)
    return seconds
