"""Joins the facts of all inputs into one run, with one clock and one numbering of GPUs, processes and profiles."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from kpipe.analysis.attribution.classifier import classify_with
from kpipe.analysis.merge import clocks, cycles, gpus, lenders
from kpipe.analysis.merge.parts import FACTS_OF_A_PART
from kpipe.analysis.merge.placement import PLACEMENTS, Placed, Placement, create_view, lookup
from kpipe.analysis.merge.processes import PROCESSES, number_processes
from kpipe.analysis.merge.stored_facts import kernel_names, relation
from kpipe.core.arrays import EARLIEST_NS, LATEST_NS, groups
from kpipe.core.kernel_names import plain
from kpipe.engine.context import Context
from kpipe.engine.declarations import Table, node
from kpipe.facts.model import Facts, InputKind, PowerClock
from kpipe.facts.schema import TABLES, Mark

_READ_BY_INPUT = "names", "host_sites", "host_slices", "recompiles", "searches", "memory_events"
_FACTS_OF_THE_JOB = [table for table in TABLES if table not in (*FACTS_OF_A_PART, *_READ_BY_INPUT)]
_MACROS = ["on_gpu()", "rank_of()", "pid_of()", "traced()", "is_cut()", "cut_start_ns()", "cut_end_ns()"]


@dataclass
class RunInput:
    """An input, and how its times were placed on the run's clock."""

    input: int
    label: str
    kind: InputKind
    host: str | None
    epoch_ns: int | None
    utc_offset_s: int | None
    power_clock: PowerClock
    shift_ns: int
    clock_method: str
    clock_correction_ns: int
    clock_error_ns: float | None


INPUTS = Table("_inputs", RunInput)


def _recording(facts: Facts) -> object:
    """Return when and where a trace was recorded."""
    return facts.epoch_ns, facts.host, {gpu.uuid for gpu in facts.gpus}


def _without_repeats(context: Context, inputs: Sequence[Facts]) -> list[Facts]:
    """Leave out a trace that another input holds too. A report and its own export would count each launch twice."""
    traces = [facts for facts in inputs if facts.kind == "trace"]
    if len(traces) < 2:
        return list(inputs)
    originals: dict[object, list[Facts]] = {}
    repeats = set()
    for facts in sorted(traces, key=lambda facts: facts.epoch_ns is None):
        content = (facts.count("ranges"), facts.epoch_ns)
        if facts.count("activities"):
            (content,) = context.tuples(
                f"SELECT count(*), min(start_ns), max(end_ns) FROM {relation(facts, 'activities')}"
            )
        alike = originals.setdefault(content, [])
        # A CSV export says neither when nor where it was recorded, so its content alone decides.
        same = [each for each in alike if facts.epoch_ns is None or _recording(each) == _recording(facts)]
        if same:
            repeats.add(facts.folder)
            context.report("repeated_input", input=facts.label, what="trace", first=same[0].label)
        else:
            alike.append(facts)
    return [facts for facts in inputs if facts.folder not in repeats]


def _collective_ends(context: Context, facts: Facts) -> clocks.Ends:
    """Return when each collective kernel's launches ended, on the trace's first process and GPU that has any."""
    categories = context.options.categories
    collectives = tuple(
        kernel_id for kernel_id, name, *_ in kernel_names(facts) if classify_with(categories, name).is_collective
    )
    if not collectives:
        return {}
    kernel, end = context.arrays(
        f"SELECT kernel_id, end_ns FROM {relation(facts, 'activities')} WHERE kernel_id IN {collectives}"
        " QUALIFY (process, gpu) = min((process, gpu)) OVER () ORDER BY end_ns"
    )
    return {kernel_id: end[launches] for kernel_id, launches in groups(kernel).items()}


def _begins_with_program(context: Context, facts: Facts) -> bool:
    """The hook names steps only in a trace that does."""
    query = f"SELECT EXISTS (FROM {relation(facts, 'marks')} WHERE key = '{Mark.NAMED}')"
    return bool(facts.count("marks") and context.value(query))


def _place(
    inputs: Sequence[Facts], firsts: Sequence[int], shifts_ns: Sequence[int], run_gpus: Sequence[gpus.PhysicalGpu]
) -> list[Placed]:
    numbers = {sighting: number for number, gpu in enumerate(run_gpus) for sighting in gpu.sightings}
    placed, activities, processes, profiles = [], 0, 0, 0
    for number, facts in enumerate(inputs):
        if firsts[number] != number:
            processes -= len(facts.processes)
        placement = Placement(
            input=number,
            facts=facts.folder.name,
            is_trace=facts.kind == "trace",
            has_power=facts.count("power") > 0,
            shift_ns=shifts_ns[number],
            first_activity=activities,
            first_process=processes,
            first_profile=profiles,
            gpus=[numbers.get((number, index)) for index in range(len(facts.gpus))],
        )
        placed.append((placement, facts))
        activities += facts.count("activities")
        processes += len(facts.processes)
        profiles += facts.count("profiles")
    return placed


def _share_kernel_ids(placed: Sequence[Placed]) -> None:
    """Give the kernels of nsys's CSV, which has no mangled names, the ids that they have in a trace that does."""
    timed = [(placement, facts) for placement, facts in placed if facts.kind in ("trace", "summary")]
    if len(timed) < 2:
        return
    with_mangled, without = {}, []
    for placement, facts in timed:
        for kernel_id, name, _, mangled_name in kernel_names(facts):
            if mangled_name:
                with_mangled[kernel_id] = name
            else:
                without.append((placement, kernel_id, name))
    by_spelling = {plain(name): kernel_id for kernel_id, name in sorted(with_mangled.items())}
    for placement, kernel_id, name in without:
        if by_spelling and plain(name) in by_spelling:
            placement.kernel_ids[kernel_id] = by_spelling[plain(name)]


@node(
    "merging the inputs",
    reads=[],
    makes=[
        INPUTS,
        gpus.GPUS,
        PROCESSES,
        PLACEMENTS,
        cycles.PAUSES,
        *(f"_{table}" for table in _FACTS_OF_THE_JOB),
        *_MACROS,
    ],
)
def merge_inputs(context: Context) -> None:
    """Make the tables of inputs, GPUs and processes, the macros that look into those, and the views of the counters."""
    options, findings = context.options, context.findings
    inputs, firsts = cycles.in_order(context, _without_repeats(context, lenders.timeline(context.inputs)))
    for facts in inputs:
        findings.extend(facts.findings)

    aligned = clocks.align(inputs, firsts, partial(_collective_ends, context), partial(_begins_with_program, context))
    shifts_ns = [clock.shift_ns for clock in aligned]
    described = []
    for number, (facts, clock) in enumerate(zip(inputs, aligned, strict=True)):
        identity = number, facts.label, facts.kind, facts.host, facts.epoch_ns, facts.utc_offset_s, facts.power_clock
        described.append(RunInput(*identity, clock.shift_ns, clock.method, clock.correction_ns, clock.error_ns))
    context.write(INPUTS, described)

    run_gpus = gpus.unify(inputs, firsts, findings)
    context.write(gpus.GPUS, gpus.describe(run_gpus, options.gpus, findings))
    processes = number_processes(context, inputs, firsts, shifts_ns)
    context.write(PROCESSES, processes)

    placed = _place(inputs, firsts, shifts_ns, run_gpus)
    pauses = [
        cycles.Pause(placement.first_process + index, placement.shift_ns)
        for placement, facts in placed
        if firsts[placement.input] != placement.input
        for index in range(len(facts.processes))
    ]
    context.write(cycles.PAUSES, pauses)
    _share_kernel_ids(placed)
    context.write(PLACEMENTS, [placement for placement, _ in placed])
    for table in _FACTS_OF_THE_JOB:
        create_view(context, table, placed)

    # A phase or an amount of work has a row for each GPU, and on_gpu gives each of those rows an id of its own.
    context.create_macro("on_gpu(id, gpu)", f"id::BIGINT * {max(1, len(run_gpus))} + coalesce(gpu, 0)")
    context.create_macro("rank_of(process)", lookup([process.rank for process in processes], "process"))
    context.create_macro("pid_of(process)", lookup([process.pid for process in processes], "process"))
    context.create_macro("traced()", any(facts.count("activities") for facts in inputs))
    is_cut = options.ranges or options.gpus or options.start_ns is not None or options.end_ns is not None
    context.create_macro("is_cut()", bool(is_cut))
    context.create_macro("cut_start_ns()", EARLIEST_NS if options.start_ns is None else options.start_ns)
    context.create_macro("cut_end_ns()", LATEST_NS if options.end_ns is None else options.end_ns)


@node("items and prices", reads=[], makes=["items_in_a_step()", "price_per_gpu_hour()", "price_per_kwh()"])
def define_items_and_prices(context: Context) -> None:
    """Make the macros through which queries see those options."""
    options = context.options
    context.create_macro("items_in_a_step()", f"{options.items or 'NULL'}::DOUBLE")
    context.create_macro("price_per_gpu_hour()", f"{options.price_per_gpu_hour or 'NULL'}::DOUBLE")
    context.create_macro("price_per_kwh()", f"{options.price_per_kwh or 'NULL'}::DOUBLE")
