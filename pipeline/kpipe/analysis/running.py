"""Runs the graph on a run's facts: at once for a few traces, and in parts for a large job."""

import shutil
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from threadpoolctl import threadpool_limits

from kpipe.analysis import nodes
from kpipe.analysis.merge.gpus import GPUS, RunGpu
from kpipe.analysis.merge.parts import PARTS, Part, divide_job, is_small
from kpipe.analysis.run_inputs import Resources
from kpipe.core import database, memory
from kpipe.core.errors import CutError, KpipeError
from kpipe.core.findings import Finding
from kpipe.core.options import Options
from kpipe.core.progress import Reporter, silent
from kpipe.engine import graph, stages, workers
from kpipe.engine.context import Context, Workspace
from kpipe.engine.declarations import Node, Resource, Stage
from kpipe.facts.model import Facts, GpuInfo
from kpipe.store import catalogue

_MOST_THREADS = 8  # each of DuckDB's threads needs over 100 MB of the memory limit
_ACTIVITIES_FOR_A_THREAD = 100_000  # on fewer, handing the work out takes as long as doing it


@dataclass(frozen=True)
class Task:
    """The whole graph or one stage of it, with all that it takes to run that in another process."""

    folder: Path
    options: Options
    memory_limit: str | None
    inputs: Sequence[Facts]
    findings: Sequence[Finding] = ()  # those made so far
    stage: Stage | None = None
    before: stages.Stored = field(default_factory=stages.Stored)
    parts: Sequence[stages.Stored] = ()


@dataclass
class Outcome:
    """What a task made."""

    folder: Path  # holds its tables
    stored: stages.Stored
    seconds: dict[str, float]  # for each node
    findings: list[Finding]
    refusals: dict[str, CutError]
    gpus: list[RunGpu] = field(default_factory=list)  # these two come from the first stage
    parts: list[Part] = field(default_factory=list)


@contextmanager
def build(
    task: Task,
    targets: Sequence[Resource] | None = None,
    adapt: Callable[[list[Node]], list[Node]] = list,
    on_start: Reporter = silent,
) -> Iterator[tuple[Context, Workspace]]:
    """Run the nodes that the targets need, and yield a context that can read them. Every use of the graph is here.

    Public tables go into the task's folder. `adapt` may change the graph first, and with no targets all of that runs.
    """
    scratch = task.folder / "scratch"
    scratch.mkdir(parents=True)
    activities = sum(facts.count("activities") for facts in task.inputs)
    # The matrices here are small, and BLAS's idle threads would spin on cores that other nodes need.
    with (
        database.connect(scratch / "spill", task.memory_limit or memory.limit_for_queries(activities)) as connection,
        threadpool_limits(1, "blas"),
        memory.collecting_seldom(),
    ):
        threads = _MOST_THREADS if task.parts else min(_MOST_THREADS, 1 + activities // _ACTIVITIES_FOR_A_THREAD)
        connection.execute(f"SET threads = least(current_setting('threads'), {threads})")
        connection.execute("SET GLOBAL parquet_metadata_cache = true")
        workspace = Workspace(connection, task.inputs, task.options, scratch, list(task.findings))
        workspace.is_part = task.stage is Stage.PART
        to_run = adapt(nodes.all_nodes(connection, task.folder))
        graph.run(to_run if targets is None else graph.needed_for(to_run, targets), workspace, on_start)
        yield Context(workspace, Node("the caller", lambda _: None, targets or [], []), connection), workspace
    shutil.rmtree(scratch)


def _run(task: Task, on_start: Reporter = silent) -> Outcome:
    task, stored = replace(task, folder=task.folder / uuid.uuid4().hex), stages.Stored()

    def of_stage(whole: list[Node]) -> list[Node]:
        if task.stage is None:
            return whole
        return stages.nodes_of(task.stage, [*whole, divide_job], task.before, task.parts, task.folder, stored)

    targets = list(catalogue.tables()) if task.stage is None else None
    with build(task, targets, of_stage, on_start) as (_, workspace):
        stored.macros = workspace.macros
        outcome = Outcome(task.folder, stored, workspace.seconds, workspace.findings, workspace.refusals)
        if task.stage in (None, Stage.BEFORE):
            outcome.gpus = GPUS.rows(workspace.connection)
        if task.stage is Stage.BEFORE:
            outcome.parts = PARTS.rows(workspace.connection)
    return outcome


class _Runner:
    """Sends tasks to the cluster if there is one. Otherwise a single task runs here, and several in processes."""

    def __init__(self, resources: Resources, cluster: workers.Cluster | None) -> None:
        self._resources, self._cluster = resources, cluster
        self.seconds: dict[str, float] = {}  # of each stage

    def run_stage(self, tasks: Sequence[Task], doing: str) -> list[Outcome]:
        """Run the tasks of one stage, and note how long that took."""
        began = time.perf_counter()
        outcomes = self.run(tasks, doing)
        self.seconds[doing] = time.perf_counter() - began
        return outcomes

    def run(self, tasks: Sequence[Task], doing: str) -> list[Outcome]:
        """Return the tasks' outcomes in their order. `doing` names the work in progress and in errors."""
        report, jobs = self._resources.on_stage, self._resources.jobs or workers.default_jobs()
        if not self._cluster and (len(tasks) == 1 or jobs == 1):
            return [_run(task, report) for task in tasks]
        report(doing)
        outcomes = []
        for outcome in (self._cluster or workers.Processes(jobs)).map(_run, tasks):
            if isinstance(outcome, workers.Lost):
                raise KpipeError(
                    f"every worker died while {doing}, most likely for lack of memory. "
                    "Run fewer at once on a machine, or lower --memory-limit."
                )
            outcomes.append(outcome)
            report(f"{doing} ({len(outcomes)} of {len(tasks)} parts done)")
        return outcomes


def _run_in_parts(whole: Task, runner: _Runner) -> list[Outcome]:
    """Return the outcomes of the first stage, of each part, and of the last stage."""
    (first,) = runner.run_stage([replace(whole, stage=Stage.BEFORE)], "matching the ranks")
    later = replace(whole, findings=(), before=first.stored)
    facts = {each.folder.name: each for each in whole.inputs}
    tasks = [replace(later, stage=Stage.PART, inputs=[facts[name] for name in part.inputs]) for part in first.parts]
    each = runner.run_stage(tasks, "analysing the ranks")
    for cut, error in each[0].refusals.items():
        if all(cut in part.refusals for part in each):
            raise error
    findings = [found for outcome in (first, *each) for found in outcome.findings]
    last = replace(later, stage=Stage.AFTER, inputs=(), findings=findings, parts=[part.stored for part in each])
    return [first, *each, *runner.run_stage([last], "joining the ranks")]


def build_tables(
    whole: Task, tables: Path, resources: Resources, cluster: workers.Cluster | None
) -> tuple[dict[str, float], Sequence[GpuInfo]]:
    """Put the public tables into the folder `tables`. Return each node's seconds over all parts, and the run's GPUs."""
    runner = _Runner(resources, cluster)
    outcomes = runner.run([whole], "analysing") if is_small(whole.inputs) else _run_in_parts(whole, runner)
    for outcome in outcomes[0], outcomes[-1]:
        for path in outcome.folder.glob("*.parquet"):
            if path.stem in catalogue.tables():
                path.rename(tables / path.name)
    shutil.rmtree(whole.folder)
    seconds: dict[str, float] = dict(runner.seconds)
    for outcome in outcomes:
        seconds |= {name: seconds.get(name, 0) + each for name, each in outcome.seconds.items()}
    return seconds, outcomes[0].gpus
