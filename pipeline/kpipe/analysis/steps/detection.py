"""Finds the steps of each process on each GPU, and their classes.

Steps tile the GPU's timeline: one begins when the last activity of the one before it ends. So a wait for the next
batch belongs to the step that waited.
"""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from kpipe.analysis.activity_columns import GPU, MEMBER, PROCESS
from kpipe.analysis.attribution.nvtx import SELECTED
from kpipe.analysis.steps import classes, finder, profile, stalls, steadiness, trends
from kpipe.analysis.steps.classes import StepClass
from kpipe.analysis.steps.finder import Finder, Found, Window
from kpipe.analysis.steps.sequence import running_sum
from kpipe.analysis.steps.steadiness import StepKind
from kpipe.core.arrays import NONE, Array, groups, with_nulls
from kpipe.engine.context import Context
from kpipe.engine.declarations import Column, Table, node

STEP_ID = Column("step_id", np.int32, "Its row in `_steps`.")
STEADY = Column("steady", np.bool_, "Whether it belongs to a steady step of the main class.")


@dataclass
class Step:
    """One step. The public table `steps` explains the fields."""

    step_id: int
    process: int
    gpu: int
    source: str
    name: str | None
    evidence: str
    kind: str
    class_id: int | None
    start_ns: int
    end_ns: int
    first_call_ns: int
    last_call_ns: int
    activities: int
    busy_ns: float
    micro_batches: int | None
    batch_size: int | None
    tokens: int | None


@dataclass
class ClassRow:
    """A class of one process on one GPU."""

    class_id: int
    process: int
    gpu: int
    name: str
    family: str
    is_main: bool


STEPS, CLASSES = Table("_steps", Step), Table("_classes", ClassRow)


def _follow_trend(context: Context, gpu: int, found: Found, main: StepClass, kind: Array) -> None:
    """Name a drift. Where the same work has changed its pace, only the later steps count."""
    steps = main.steps[kind[main.steps] == StepKind.STEADY]
    if not (trend := trends.find(found.measures.duration_ns[steps])):
        return
    times = {"gpu": gpu, "first_ns": trend.first_ns, "last_ns": trend.last_ns}
    if trend.change is None:
        context.report("step_drifts", **times)
        return
    earlier, later = steps[: trend.change], steps[trend.change :]
    is_same_work = np.isin(found.measures.content[earlier], found.measures.content[later]).mean() > 0.5
    if is_same_work and len(later) >= len(steps) / 4:
        kind[earlier] = StepKind.EARLIER_REGIME
        context.report("regime_changed", **times, earlier=len(earlier), later=len(later))
    else:
        context.report("step_changes", **times)


def _counted_classes(context: Context, gpu: int, found: Found, kept: Array) -> tuple[list[StepClass], Array]:
    """Return the classes with only the steps that count in them, and the StepKind of every step."""
    measures, counted = found.measures, []
    kind = np.full(len(measures.size), StepKind.OTHER_WORK, np.int8)
    kind[found.is_slowed] = StepKind.NAMED
    if not found.is_incomplete[kept].all():
        kind[found.is_incomplete] = StepKind.INCOMPLETE
        kept = kept[~found.is_incomplete[kept]]
    for number, each in enumerate(classes.sort_steps(found.sequence, found.cut, measures, kept)):
        is_main = number == 0
        if not is_main and (found.is_slowed[each.steps].all() or (len(each.steps) == 1 and not each.is_marked)):
            continue
        kind[each.steps] = steadiness.classify(measures.only(each.steps), found.is_slowed[each.steps], is_main)
        if is_main:
            _follow_trend(context, gpu, found, each, kind)
        steps = each.steps[kind[each.steps] == StepKind.STEADY]
        stalled = stalls.recurring(steps, measures.duration_ns, measures.busy_ns, found.last_calls_ns, found.ranges)
        counted.append(replace(each, steps=np.setdiff1d(steps, stalled[1]) if stalled else steps))
        if stalled:
            counted.append(replace(each, name=f"{each.name} + {stalled[0]}", steps=stalled[1]))

    # What ends before the main class has got going is a warm-up, however often it was repeated.
    begin = counted[0].steps[0]
    is_set_up = [each.steps[-1] < begin and not each.is_marked and each.name in ("step", "other") for each in counted]
    for each, skipped in zip(counted[1:], is_set_up[1:], strict=True):
        kind[each.steps] = StepKind.OTHER_WORK if skipped else StepKind.RECURRING
    kind[:begin][kind[:begin] == StepKind.OTHER_WORK] = StepKind.WARM_UP
    counted = [each for each, skipped in zip(counted, is_set_up, strict=True) if not skipped]
    classes.number_namesakes(counted)
    return counted, kind


def _amounts(found: Found, counted: list[StepClass]) -> dict[str, Array]:
    """Return each step's micro-batches, batch size and tokens, with NONE where they are unknown."""
    edges, main = found.cut.edges, found.cut.repeats[0]
    amounts = {name: np.full(len(edges) - 1, NONE) for name in ("micro_batches", "batch_size", "tokens")}
    for each in counted:
        if (found.measures.updates[each.steps] > 0).all():
            amounts["micro_batches"][each.steps] = profile.micro_batches(
                found.sequence, edges[each.steps], edges[each.steps + 1]
            )
    for step in np.flatnonzero(found.cut.origin == 0) if main.served else ():
        served = (main.served or [])[np.searchsorted(main.edges, edges[step + 1]) - 1]
        amounts["batch_size"][step], amounts["tokens"][step] = served.batch_size, served.tokens or NONE
    return amounts


class _Rows:
    """Collects the rows of one member after another."""

    def __init__(self, context: Context) -> None:
        self._context, self.count = context, 0
        self.steps: list[pa.Table] = []
        self.classes: list[ClassRow] = []
        self.step_id = np.full(context.activity_count, NONE, np.int32)
        self.is_steady = np.zeros(context.activity_count, bool)

    def add(self, found: Found, gpu: int) -> None:
        context, sequence, cut = self._context, found.sequence, found.cut
        kept = np.flatnonzero(np.diff(running_sum(sequence.column(SELECTED))[cut.edges]) > 0)
        if not len(kept):
            return
        if steadiness.compiles_recur(measures := found.measures.only(kept)):
            context.report("compiles_recur", gpu=gpu, share=np.mean(measures.loads > 0))
        counted, kind = _counted_classes(context, gpu, found, kept)
        numbers, class_id = np.full(len(kind), NONE), np.full(len(kind), NONE)
        numbers[kept] = self.count + np.arange(len(kept))
        for each in counted:
            class_id[each.steps] = len(self.classes)
            self.classes.append(
                ClassRow(len(self.classes), sequence.process, gpu, each.name, each.family, each is counted[0])
            )
        inside = sequence.ids[cut.edges[0] : cut.edges[-1]]
        self.step_id[inside] = np.repeat(numbers, found.measures.size)
        self.is_steady[inside] = np.repeat(kind == StepKind.STEADY, found.measures.size)

        amounts = _amounts(found, counted)
        if (passes := np.median(amounts["micro_batches"][counted[0].steps])) > 1 and not context.options.step:
            context.report("micro_batches", gpu=gpu, passes=passes, range=cut.repeats[0].other_reading)
        of_origin = {
            name: pa.array([getattr(each, name) for each in cut.repeats], pa.string())
            for name in ("source", "name", "evidence")
        }
        columns = {
            "step_id": numbers,
            "process": np.full(len(kind), sequence.process),
            "gpu": np.full(len(kind), gpu),
            **{name: values.take(cut.origin) for name, values in of_origin.items()},
            "kind": pa.array([each.name.lower() for each in StepKind]).take(kind),
            "class_id": with_nulls(class_id, class_id == NONE),
            "start_ns": found.times_ns[:-1],
            "end_ns": found.times_ns[1:],
            "first_call_ns": sequence.call_ns[cut.edges[:-1]],
            "last_call_ns": found.last_calls_ns,
            "activities": found.measures.size,
            "busy_ns": found.measures.busy_ns,
            **{name: with_nulls(values, values == NONE) for name, values in amounts.items()},
        }
        self.steps.append(pa.table(columns).cast(STEPS.schema).take(kept))
        self.count += len(kept)


@node("steps", reads=[*finder.READS, MEMBER, GPU, PROCESS], makes=[STEP_ID, STEADY, STEPS, CLASSES])
def find_steps(context: Context) -> None:
    """Go through the processes and the GPUs that each uses."""
    searcher, rows = Finder(context), _Rows(context)
    for ids in groups(context.column(MEMBER)).values():
        if (window := Window.of(context, ids)) and (found := searcher.find(window)):
            rows.add(found, int(context.column(GPU, ids[:1])[0]))
    if context.options.step and not rows.count:
        context.refuse("--step", searcher.unmatched(context.options.step))
    context.write_arrow(STEPS, rows.steps)
    context.write(CLASSES, rows.classes)
    context.put_column(STEP_ID, rows.step_id)
    context.put_column(STEADY, rows.is_steady)
