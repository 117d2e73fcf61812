"""Takes the hook's figures: the peak of memory, and the time of steps with no profiler if they are the trace's."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from kpipe.analysis.merge import lenders
from kpipe.analysis.merge.processes import PROCESSES, RunProcess
from kpipe.engine.context import Context
from kpipe.engine.declarations import Table, node
from kpipe.facts.model import Facts
from kpipe.facts.schema import Mark

_SAME_WORK = 0.02  # how far the numbers of launches and copies in a step may differ
_NOISE = 0.1  # how much a step may be shorter than its busy time in the trace, or longer than the traced step


@dataclass
class Measured:
    """What the hook found for one process."""

    process: int
    step_ns: float | None
    peak_memory_bytes: int | None
    peak_is_final: bool


MEASURED = Table("_measured", Measured)
_STEADY_STEPS = """
SELECT process, sum(activities), max(busy_ns), max(step_ns), min(first_ns), max(last_ns) FROM (
    SELECT process, avg(activities) AS activities, avg(busy_ns) AS busy_ns, avg(end_ns - start_ns) AS step_ns,
        min(first_call_ns) AS first_ns, max(last_call_ns) AS last_ns
    FROM _steps WHERE kind = 'steady' GROUP BY process, gpu
) GROUP BY process
"""


def _figures(inputs: Sequence[Facts], key: str, rank: int | None) -> list[tuple[Facts, dict[str, float]]]:
    """Return the inputs of a rank that have a figure, each with all of its figures."""
    having = [facts for facts in inputs if key in (facts.operator_pass or {})]
    return [(having[number], having[number].operator_pass or {}) for number in lenders.of_rank(rank, having)]


def _launches_in_hooks_step(context: Context, process: RunProcess, first_ns: int, last_ns: int) -> float | None:
    """Return the size of a step as the hook tells steps: by its marks in the trace, or else by those that it named.

    The steps were timed together, with any other work between them, so it is their mean size that counts.
    """
    (marks,) = context.arrays(
        f"SELECT time_ns FROM _marks WHERE process = {process.process} AND key = '{Mark.STEP}'"
        f" AND time_ns BETWEEN {first_ns} AND {last_ns} ORDER BY 1"
    )
    if len(marks) > 1:
        (calls,) = context.arrays(
            f"SELECT call_ns FROM _activities WHERE process = {process.process} AND call_ns > 0 ORDER BY 1"
        )
        return float(np.mean(np.diff(np.searchsorted(calls, marks))))
    for facts, figures in _figures(lenders.other_runs(context.inputs), "recorded_steps", process.rank):
        if figures["recorded_steps"]:
            return facts.count("activities") / figures["recorded_steps"]
    return None


def _peak(context: Context, process: RunProcess) -> tuple[int | None, bool]:
    """Return the peak, and whether it is that of the whole program. Only the log of the real run can know that."""
    inputs = context.inputs
    own = [facts for facts in lenders.logs(inputs) if lenders.is_of_process(facts, process.pid, process.host)]
    for _, figures in _figures(own or lenders.other_runs(inputs), "peak_memory_bytes", process.rank):
        return int(figures["peak_memory_bytes"]), bool(figures.get("peak_is_final"))
    return None, False


@node("measured steps", reads=[PROCESSES, "_steps", "_marks", "_activities"], makes=[MEASURED], in_parts=True)
def accept_measurements(context: Context) -> None:
    """Compare the steps that were timed with those of the trace."""
    inputs, rows = context.inputs, []
    sources = [*lenders.logs(inputs), *lenders.other_runs(inputs)]
    for number, activities, busy_ns, traced_ns, first_ns, last_ns in context.tuples(_STEADY_STEPS) if sources else ():
        process = context.read(PROCESSES)[number]
        step_ns = next((figures["step_ns"] for _, figures in _figures(sources, "step_ns", process.rank)), None)
        timed_size = _launches_in_hooks_step(context, process, first_ns, last_ns) if step_ns else None
        if not timed_size or abs(timed_size - activities) > _SAME_WORK * activities:
            step_ns = None
        elif step_ns and not (1 - _NOISE) * busy_ns <= step_ns <= (1 + _NOISE) * traced_ns:
            context.report("passes_disagree", plain_ns=step_ns, traced_ns=traced_ns)
            step_ns = None
        rows.append(Measured(number, step_ns, *_peak(context, process)))
    context.write(MEASURED, rows)
