"""Prints the part of the summary screen that shows one steady step."""

from collections.abc import Sequence

from kpipe.core import units
from kpipe.core.database import Connection, Row
from kpipe.reporting import step_words
from kpipe.reporting.phase_tree import phase_tree
from kpipe.reporting.terminal import host, modules, predictions
from kpipe.reporting.terminal.columns import BOUND, ENERGY, GPU, ORIGIN, PHASE, Column, figure, show_rows, text
from kpipe.reporting.terminal.console import Screen
from kpipe.store.query import answer

MOST_GPUS, MOST_CATEGORIES, MOST_PHASES, MOST_KERNELS = 8, 7, 10, 8
MOST_CLASSES, _MOST_OF_LARGE_JOB = 6, 5

NOTED_GPU = Column("GPU", "gpu", lambda row: f"{row.get('note') or ''} {row['gpu']}".strip())
_LAUNCHES = figure("Launches", "launches", lambda count: f"{round(count, 1):,g}")
_GPUS = [
    NOTED_GPU,
    text("Host", "host"),
    figure("Steps", "steps"),
    figure("One step", "plain_step_ns", units.duration),
    figure("Energy", "plain_step_energy_j", units.joules),
    figure("As traced", "step_ns", units.duration),
    figure("Busy", "step_busy_ns", units.duration),
    figure("MFU", "mfu", units.percent),
]
_RATES = [figure("Items a second", "items_per_s", units.digits), figure("Per item", "energy_per_item_j", units.joules)]
_CLASSES = [
    text("Class", "name"),
    figure("Steps", "steps"),
    figure("As traced", "step_ns", units.duration),
    figure("Busy", "step_busy_ns", units.duration),
    figure("Energy", "step_energy_j", units.joules),
    figure("Of the time", "time_share", units.percent),
    *_RATES,
]
_BATCHES = [
    text("Class", "name"),
    text("Batch size", "batch_sizes"),
    figure("Steps", "steps"),
    figure("As traced", "step_ns", units.duration),
    *_RATES,
]
_CATEGORIES = [
    text("In one step", "category"),
    figure("Time", "step_ns", units.duration),
    figure("Share", "share", units.percent),
    _LAUNCHES,
    figure("Energy", "energy_j", units.joules),
]
_PHASES = [
    PHASE,
    figure("As traced", "step_ns", units.duration),
    figure("Busy", "step_busy_ns", units.duration),
    figure("Energy", "step_energy_j", units.joules),
    figure("Of peak", "peak_utilisation", units.percent),
]
_KERNELS = [
    text("Kernel", "label"),
    ORIGIN,
    _LAUNCHES,
    figure("Time", "step_ns", units.duration),
    figure("Of peak", "efficiency", units.percent),
    BOUND,
    ENERGY,
    text("Method", "method"),
]


def _typical(gpus: Sequence[Row]) -> Row:
    return sorted(gpus, key=lambda gpu: gpu["step_ns"])[len(gpus) // 2]


def few_of(rows: Sequence[Row]) -> Sequence[Row]:
    """Return all rows of a small job. Of a large one, return the first few that have a note, such as "typical"."""
    return rows if len(rows) <= MOST_GPUS else [row for row in rows if row["note"]][:_MOST_OF_LARGE_JOB]


def gpus_to_list(connection: Connection, gpus: Sequence[Row]) -> Sequence[Row]:
    """Return all these GPUs, or of many the typical one and those that stand out."""
    if len(gpus) <= MOST_GPUS:
        return gpus
    notable: dict[int, Row] = {}
    for row in answer(connection, "notable_ranks", where="steps > 0" if gpus[0]["steps"] else "true"):
        notable.setdefault(row["gpu"], row)
    return few_of(list(notable.values()))


def show_heading(screen: Screen, connection: Connection, gpus: Sequence[Row]) -> None:
    """Print what one step costs. Of several GPUs, the first lines speak of the one whose step is the median."""
    typical = _typical(gpus)
    screen.parts(step_words.headline(typical), "bold")
    screen.parts(step_words.items(typical))
    screen.parts(step_words.cost(connection, typical))
    screen.parts(step_words.spread(typical), "dim")
    screen.parts(
        step_words.set_aside(answer(connection, "steps_set_aside"), answer(connection, "outside_steps", 1)[0]), "dim"
    )
    own = f"gpu = {typical['gpu']}"
    if len(classes := answer(connection, "listed_classes", where=own)) > 1:
        show_rows(screen, classes[:MOST_CLASSES], _CLASSES, len(classes), "step_classes")
    if len(batches := answer(connection, "by_batch_size", where=own)) > max(1, len(classes)):
        show_rows(screen, batches, _BATCHES)


def show_tables(screen: Screen, connection: Connection, gpus: Sequence[Row]) -> None:
    """Print what to change, and where the step's time and energy go."""
    predictions.show_plan(screen, connection, _typical(gpus))
    host.show(screen, connection, _typical(gpus))
    if len(gpus) > 1:
        show_rows(screen, gpus_to_list(connection, gpus), _GPUS, len(gpus), "summary")
    show_rows(screen, answer(connection, "step_categories", MOST_CATEGORIES), _CATEGORIES)
    phases, phase_count = phase_tree(connection, MOST_PHASES)
    if len(phases) > 1 or (phases and phases[0]["name"] != gpus[0]["step_name"]):
        show_rows(screen, phases, [GPU, *_PHASES] if len(gpus) > 1 else _PHASES, phase_count, "phases")
    modules.show(screen, connection)
    kernels = answer(connection, "step_kernels")
    show_rows(screen, kernels[:MOST_KERNELS], _KERNELS, len(kernels), "kernels")
