"""Finds what a steady step takes with no profiler, and the critical path that decides it.

The sampled steps are simulated twice, with the cost of tracing and without. The difference is taken off the mean of
all steady steps, so an error that both simulations share does not reach the result. Where the hook has timed
the step, its figure is taken instead. queries/internal/steps/plain_steps.sql does that, since it takes all ranks.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from kpipe.analysis.attribution.joining import SLOWED
from kpipe.analysis.host import driving
from kpipe.analysis.merge.processes import PROCESSES
from kpipe.analysis.simulation import dependencies, sample
from kpipe.analysis.simulation.events import KINDS_ON_PATH, CriticalPath, Event, Graph, Simulation
from kpipe.analysis.simulation.measured import MEASURED
from kpipe.analysis.steps import host_phases
from kpipe.core.arrays import NONE
from kpipe.engine.context import Context
from kpipe.engine.declarations import Table, node

_NEARLY_ALWAYS = 0.9


@dataclass(slots=True)
class StepEvent(Event):
    """An event of one process on one GPU."""

    process: int = 0
    gpu: int = 0
    class_id: int = 0
    position: int = 0
    critical: bool = False


@dataclass
class SimulatedStep:
    """The step of one class: as traced, as simulated in both ways, and as measured."""

    class_id: int
    is_main: bool
    process: int
    gpu: int
    step_ns: float
    with_tracing_ns: float
    simulated_ns: float
    measured_ns: float | None
    is_coupled: bool  # whether it waits for other ranks, or they for it
    knows_cost_of_tracing: bool
    tracing_per_launch_ns: float


@dataclass
class PathPart:
    """A part of the critical path. Its phase is the activity's, or the one that the host was in."""

    process: int
    gpu: int
    kind: str
    activity_id: int | None
    phase_id: int | None
    ns: float


_EVENTS = Table("_simulated_events", Event)
STEP_EVENTS = Table("_step_events", StepEvent)
SIMULATED_STEPS = Table("_simulated_steps", SimulatedStep)
PATH_PARTS = Table("_path_parts", PathPart)


def _events(context: Context, sampled: sample.Sample) -> list[Event]:
    steps = sampled.steps
    times_ns, path_ids = host_phases.host_phases(context, steps.process, steps.first_call_ns, steps.last_call_ns)
    first_id, stride = context.value(f"SELECT [on_gpu(0, {steps.gpu}), on_gpu(1, 0)]")
    phase_ids = [None if path_id == NONE else first_id + stride * path_id for path_id in path_ids.tolist()]
    phases = dependencies.HostPhases(times_ns.tolist(), phase_ids)
    return dependencies.build(
        sampled, context.read(PROCESSES)[steps.process], phases, driving.read(context, steps.process)
    )


def _path_parts(rows: pa.Table, path: CriticalPath) -> pa.Table:
    on_path = rows.take(path.events)
    kinds = [KINDS_ON_PATH[kind] for kind in on_path["kind"].to_pylist()]
    places = on_path.select(["process", "gpu", "activity_id", "phase_id"])
    own, delays = (
        places.append_column("kind", pa.array([each[which] for each in kinds], pa.string()))
        .append_column("ns", pa.array(ns))
        .filter(ns > 0)
        for which, ns in enumerate([path.own_ns, path.delay_ns])
    )
    return pa.concat_tables([own, delays])


def _cost_of_tracing_is_known(context: Context, steps: sample.SampledSteps) -> bool:
    """A framework's profiler may slow the host severalfold, which is harmless only while the GPU stays busy."""
    is_named = any(
        each.process == steps.process and each.start_ns <= steps.last_call_ns and each.end_ns >= steps.first_call_ns
        for each in context.read(SLOWED)
    )
    if not is_named and not context.read(PROCESSES)[steps.process].slows_host:
        return True
    own = f"FROM _steps WHERE class_id = {steps.class_id}"
    return bool(context.value(f"SELECT avg(busy_ns) {own}") >= _NEARLY_ALWAYS * steps.step_ns)


@node(
    "simulation",
    reads=[*sample.READS, *host_phases.READS, *driving.READS, PROCESSES, MEASURED, SLOWED, "_steps"],
    makes=[sample.SAMPLES, sample.SAMPLED_EVENTS, STEP_EVENTS, SIMULATED_STEPS, PATH_PARTS],
    in_parts=True,
)
def simulate_steps(context: Context) -> None:
    """Simulate the sample of each class."""
    measured_ns = {each.process: each.step_ns for each in context.read(MEASURED) if each.step_ns}
    events, simulated, parts = [], [], []
    for each in sample.read(context):
        steps, rows = each.steps, _EVENTS.arrow(_events(context, each))
        simulation = Simulation(Graph.of(rows))
        simulated.append(
            SimulatedStep(
                class_id=steps.class_id,
                is_main=steps.is_main,
                process=steps.process,
                gpu=steps.gpu,
                step_ns=steps.step_ns,
                with_tracing_ns=Simulation(Graph.of(rows, with_tracing=True)).step_ns,
                simulated_ns=simulation.step_ns,
                measured_ns=measured_ns.get(steps.process),
                is_coupled=any(activity.has_peers for activity in each.activities),
                knows_cost_of_tracing=_cost_of_tracing_is_known(context, steps),
                tracing_per_launch_ns=dependencies.cost_of_tracing_ns(each),
            )
        )
        positions = np.arange(len(rows))
        added = {
            "process": np.full(len(rows), steps.process),
            "gpu": np.full(len(rows), steps.gpu),
            "class_id": np.full(len(rows), steps.class_id),
            "position": positions,
            "critical": np.isin(positions, simulation.critical_path.events),
        }
        events.append(pa.table(dict(zip(rows.column_names, rows.columns, strict=True)) | added))
        if steps.is_main:
            parts.append(_path_parts(events[-1], simulation.critical_path))
    context.write_arrow(STEP_EVENTS, events)
    context.write(SIMULATED_STEPS, simulated)
    context.write_arrow(PATH_PARTS, parts)
