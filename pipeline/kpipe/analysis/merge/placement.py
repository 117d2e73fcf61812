"""Says where each input's own numbers and times lie in the run, and reads its facts in the run's terms."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from kpipe.analysis.merge.stored_facts import relation
from kpipe.core import memory
from kpipe.engine.context import Context
from kpipe.engine.declarations import Table
from kpipe.facts.model import Facts
from kpipe.facts.schema import TABLES

_TIMES = {"start_ns", "end_ns", "call_ns", "call_end_ns", "capture_ns", "time_ns"}
# These tables get an id that numbers the rows of a view from 0.
_ID_COLUMNS = {"activities": "activity_id", "ranges": "range_id", "profiles": "profile_id", "benchmarks": "position"}


@dataclass
class Placement:
    """One input's place in the run."""

    input: int = 0
    facts: str = ""  # the name of its folder
    is_trace: bool = False
    has_power: bool = False
    shift_ns: int = 0
    first_activity: int = 0
    first_process: int = 0
    first_profile: int = 0
    gpus: list[int | None] = field(default_factory=list)  # the run's number for each of its own, if it has one
    kernel_ids: dict[int, int] = field(default_factory=dict)  # for those that another input knows by their mangled name


PLACEMENTS = Table("_placements", Placement)
Placed = tuple[Placement, Facts]


def placed_inputs(context: Context) -> list[Placed]:
    """Return the inputs that are at hand, in order. In a part of a job, those are only the part's."""
    at_hand = {facts.folder.name: facts for facts in context.inputs}
    return [(each, at_hand[each.facts]) for each in context.read(PLACEMENTS) if each.facts in at_hand]


def lookup(values: Sequence[int | None], index: str) -> str:
    """Return SQL for values[index]. A single value becomes a constant, which queries fold away."""
    items = ["NULL" if value is None else str(value) for value in values or [None]]
    if len(items) == 1:
        return f"{items[0]}::INT"
    return f"([{', '.join(items)}]::INT[])[{index} + 1]"


def select(placement: Placement, facts: Facts | None, table: str, first_id: int = 0) -> str:
    """Return a query for one of an input's fact tables in the run's terms."""
    select_list = [f"{placement.input} AS input"]
    if table in _ID_COLUMNS:
        select_list.append(f"position + {first_id} AS {_ID_COLUMNS[table]}")
    for name in TABLES[table].arrow.names:
        if name == "gpu":
            select_list.append(f"{lookup(placement.gpus, 'gpu')} AS gpu")
        elif name == "process":
            select_list.append(f"process + {placement.first_process} AS process")
        elif name == "kernel_id" and placement.kernel_ids:
            cases = " ".join(f"WHEN {own} THEN {shared}" for own, shared in placement.kernel_ids.items())
            select_list.append(f"CASE kernel_id {cases} ELSE kernel_id END AS kernel_id")
        elif name == "operator_call":  # the cycles of one process each count their own
            select_list.append(f"operator_call + {placement.input << 44} AS operator_call")
        elif name == "profile":
            select_list.append(f"profile::BIGINT + {placement.first_profile} AS profile_id")
        elif name in _TIMES and table != "power":  # a power log has a clock of its own
            select_list.append(f"{name} + {placement.shift_ns} AS {name}")
        else:
            select_list.append(name)
    return f"SELECT {', '.join(select_list)} FROM {relation(facts, table)}"


def create_view(context: Context, table: str, inputs: Sequence[Placed]) -> None:
    """Open a fact table of these inputs, with an underscore before its name. A large one is left in its files."""
    selects, rows_before = [], 0
    for placement, facts in inputs:
        if rows := facts.count(table):
            selects.append(select(placement, facts, table, rows_before))
            rows_before += rows
    query = " UNION ALL ".join(selects) or select(Placement(), None, table)
    (context.create_table if rows_before <= memory.MOST_TO_COPY else context.create_view)(f"_{table}", query)
