"""Builds the tables: SQL files and Python models, each after whatever it reads."""

import re
import time
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import asdict, replace
from graphlib import TopologicalSorter
from pathlib import Path

from kpipe import database, memory
from kpipe.models import (
    assembly,
    attribution,
    ceilings,
    communication,
    declared,
    energy,
    events,
    labels,
    power_clock,
    profiled,
    rollup,
    timeline,
    work,
)
from kpipe.models.workspace import Model, Workspace
from kpipe.store import schema

_AT_ONCE = 3
MODELS = {
    "inputs": assembly.assemble,
    "NVTX attribution": attribution.attribute,
    "annotations": declared.read_annotations,
    "overlap": timeline.occupy,
    "labels": labels.label,
    "roofs": ceilings.find_ceilings,
    "launch matching": profiled.match_profiles,
    "work": work.assign_work,
    "communication": communication.find_waits,
    "power alignment": power_clock.align_power,
    "energy fit": energy.divide_energy,
    "events": events.hand_over,
    "nested totals": rollup.roll_up,
}


def _mentioned(sql: str) -> tuple[str, ...]:
    code = re.sub(r"--.*|'[^']*'", "", sql)
    return ("_cards", *re.findall(r"\b(?:FROM|JOIN) (\w+)", code))  # whatever makes _cards also makes the run's macros


def _step(sql: str) -> Model:
    def run(space: Workspace) -> None:
        space.connection.execute(sql)

    return Model(run, _mentioned(sql), tuple(re.findall(r"CREATE (?:TABLE|VIEW) (\w+)", sql)))


def _table(table: schema.Table, folder: Path) -> Model:
    """A public table goes straight to its Parquet file, and later queries read it from there."""

    def run(space: Workspace) -> None:
        path = folder / f"{table.name}.parquet"
        columns = ", ".join(f'"{column.name}"::{column.type} AS "{column.name}"' for column in table.columns)
        target = f"{database.path_literal(path)} (DICTIONARY_SIZE_LIMIT 2048)"  # trying larger ones costs a fifth more
        space.connection.execute(f"COPY (SELECT {columns} FROM ({table.query})) TO {target}")
        space.connection.execute(f"CREATE VIEW {table.name} AS FROM {database.parquet(path)}")

    return Model(run, _mentioned(table.query), (table.name,))


def _finding(name: str, query: str) -> Model:
    def run(space: Workspace) -> None:
        space.connection.execute(f"INSERT INTO _findings BY NAME {query}")

    return Model(run, _mentioned(query), (f"_finding_{name}",))


def _add_models_findings(space: Workspace) -> None:
    rows = [asdict(finding) for finding in space.findings]
    space.put_records("_told", rows, code=str, severity=str, message=str, remedy=str, gpu=int, at_stake_ns=int)
    space.connection.execute("INSERT INTO _findings BY NAME FROM _told")


def _run(
    needs: dict[str, list[str]], nodes: dict[str, Model], space: Workspace, starting: Callable[[str], None]
) -> dict[str, float]:
    """Several nodes at a time, unless the run is so large that memory matters more.

    Those with the longest chain of others behind them go first, so that no core waits at the end.
    """
    seconds: dict[str, float] = {}

    def run(name: str) -> str:
        starting(name)
        began = time.perf_counter()
        with database.cursor(space.connection) as connection:
            nodes[name].run(replace(space, connection=connection))
        if not space.each.fits_in_memory:
            memory.release()
        seconds[name] = round(time.perf_counter() - began, 3)
        return name

    behind = dict.fromkeys(needs, 0)
    for name in reversed(list(TopologicalSorter(needs).static_order())):
        behind |= {need: max(behind[need], behind[name] + 1) for need in needs[name]}
    order, ready, running = TopologicalSorter(needs), list[str](), set[Future[str]]()
    order.prepare()
    at_once = _AT_ONCE if space.each.fits_in_memory else 1
    with ThreadPoolExecutor(at_once) as pool:
        while order.is_active():
            ready = sorted([*order.get_ready(), *ready], key=behind.__getitem__)
            while ready and len(running) < at_once:
                running.add(pool.submit(run, ready.pop()))
            finished, running = wait(running, None, FIRST_COMPLETED)
            order.done(*(future.result() for future in finished))
    return seconds


def build(
    space: Workspace, folder: Path, starting: Callable[[str], None], only: Sequence[str] = ()
) -> dict[str, float]:
    """Write every table into `folder`, or `only` these. Returns each stage's seconds; `starting` is told of each."""
    nodes = MODELS | {f"step {name}": _step(sql) for name, sql in schema.sql_files("steps").items()}
    nodes |= {f"table {name}": _table(table, folder) for name, table in schema.tables().items()}
    nodes |= {f"finding {name}": _finding(name, sql) for name, sql in schema.sql_files("findings").items()}
    everything = tuple(made for node in nodes.values() for made in node.makes if made != "findings")
    nodes["findings"] = Model(_add_models_findings, everything, ("_findings",))
    maker = {made: name for name, node in nodes.items() for made in node.makes}
    needs = {name: sorted({maker.get(each, name) for each in node.needs} - {name}) for name, node in nodes.items()}
    space.connection.execute(schema.sql_files()["macros"])
    columns = ", ".join(f"{column.name} {column.type}" for column in schema.table("findings").columns)
    space.connection.execute(f"CREATE TABLE _findings ({columns})")
    wanted = {maker[table] for table in only or maker}
    for name in reversed(list(TopologicalSorter(needs).static_order())):
        wanted.update(needs[name] if name in wanted else ())
    return _run({name: needs[name] for name in nodes if name in wanted}, nodes, space, starting)
