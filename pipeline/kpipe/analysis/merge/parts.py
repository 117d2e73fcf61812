"""Divides a large job into parts that can be analysed apart, and opens the facts of one.

A part is a run of successive traces that shares no GPU with any other, together with the logs of its GPUs and the
traces that lend it names. The division depends on the inputs alone, so the tables are the same wherever it is run.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from kpipe.analysis.merge import lenders
from kpipe.analysis.merge.gpus import GPUS, RunGpu
from kpipe.analysis.merge.placement import PLACEMENTS, Placed, Placement, create_view, placed_inputs
from kpipe.analysis.merge.processes import PROCESSES
from kpipe.engine.context import Context
from kpipe.engine.declarations import Table, node
from kpipe.facts.model import Facts

# A part is closed once it has this many of either. Its fixed cost of two seconds is then small beside its work.
ENOUGH_ACTIVITIES, ENOUGH_TRACES = 200_000, 16
FACTS_OF_A_PART = "activities api_calls waits synchronisations ranges sites marks power replays".split()  # noqa: SIM905


@dataclass
class Part:
    """The inputs of one part, by the names of their folders of facts."""

    inputs: list[str]


PARTS = Table("_parts", Part)
PART_GPUS = Table("_part_gpus", RunGpu)  # the GPUs whose rows this part makes


def _is_enough(traces: int, activities: int) -> bool:
    return activities >= ENOUGH_ACTIVITIES or (activities > 0 and traces >= ENOUGH_TRACES)


def is_small(inputs: Sequence[Facts]) -> bool:
    """Say whether the inputs are sure to make a single part."""
    sizes = [facts.count("activities") for facts in lenders.timeline(inputs) if facts.kind == "trace"]
    return not _is_enough(len(sizes) - 1, sum(sizes[:-1]))


def _runs_of_traces(traces: Sequence[Placed]) -> list[list[Placement]]:
    """Cut the traces into runs. Each has some activities, and no cut parts two traces of one GPU."""
    last_on = {gpu: placement.input for placement, _ in traces for gpu in placement.gpus if gpu is not None}
    runs: list[list[Placement]] = [[]]
    activities = reaches_to = 0
    for placement, facts in traces:
        if _is_enough(len(runs[-1]), activities) and placement.input > reaches_to and facts.count("activities"):
            runs.append([])
            activities = 0
        runs[-1].append(placement)
        activities += facts.count("activities")
        reaches_to = max([reaches_to, *(last_on[gpu] for gpu in placement.gpus if gpu is not None)])
    return runs


def _own_gpus(own: Sequence[Placement], everything: Sequence[Placement], gpus: Sequence[RunGpu]) -> set[int]:
    """Return the GPUs of a part's traces. The first part also has those that are in no trace."""
    traces = [each for each in everything if each.is_trace]
    found = {gpu for each in own if each.is_trace for gpu in each.gpus if gpu is not None}
    if not traces or traces[0] in own:
        found |= {gpu.gpu for gpu in gpus} - {gpu for each in traces for gpu in each.gpus}
    return found


@node("dividing the job", reads=[PLACEMENTS, PROCESSES, GPUS], makes=[PARTS])
def divide_job(context: Context) -> None:
    """List the parts."""
    inputs, lending = placed_inputs(context), lenders.other_runs(context.inputs)
    beside = [*lenders.companions(context.inputs), *lenders.logs(context.inputs)]
    logs = [placement for placement, facts in inputs if facts.kind in ("power", "replay")]
    parts = []
    for run in _runs_of_traces([(placement, facts) for placement, facts in inputs if placement.is_trace]):
        gpus = _own_gpus(run, context.read(PLACEMENTS), context.read(GPUS))
        numbers = {placement.input for placement in run}
        processes = [process for process in context.read(PROCESSES) if process.input in numbers]
        ranks = {process.rank for process in processes}
        own = [placement.facts for placement in run] + [log.facts for log in logs if gpus.intersection(log.gpus)]
        own += [each.folder.name for each in lending if each is lending[0] or each.processes[0].rank in ranks]
        own += [
            each.folder.name
            for each in beside
            if each.processes[0].rank in ranks
            or any(lenders.is_of_process(each, one.pid, one.host) for one in processes)
        ]
        parts.append(Part(own))
    context.write(PARTS, parts)


@node(
    "opening the facts",
    reads=[PLACEMENTS, GPUS],
    makes=[*(f"_{table}" for table in FACTS_OF_A_PART), PART_GPUS, "first_activity_id()"],
    in_parts=True,
)
def open_part(context: Context) -> None:
    """Make the views of the part's events. Its activities and ranges are numbered from 0, whatever came before."""
    inputs = placed_inputs(context)
    for table in FACTS_OF_A_PART:
        create_view(context, table, inputs)
    own = [placement for placement, _ in inputs]
    gpus = _own_gpus(own, context.read(PLACEMENTS), context.read(GPUS))
    context.write(PART_GPUS, [gpu for gpu in context.read(GPUS) if gpu.gpu in gpus])
    first = next((placement.first_activity for placement in own if placement.is_trace), 0)
    context.create_macro("first_activity_id()", first)
