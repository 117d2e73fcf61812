"""Makes the sections of the screen for a run with steps: one step, what limits it, and the tables that explain that."""

from collections.abc import Sequence

from kpipe.core import units
from kpipe.core.database import Connection, Row
from kpipe.reporting import step_words
from kpipe.reporting.terminal import host, ranks, trees
from kpipe.reporting.terminal.columns import BOUND, ENERGY, GPU, ORIGIN, PHASE, figure, table_section, text
from kpipe.reporting.terminal.console import Screen
from kpipe.reporting.terminal.sections import Section, fixed
from kpipe.store.query import answer

MOST_CLASSES, MOST_BATCHES, MOST_CATEGORIES, MOST_KERNELS, MOST_TRANSFERS = 6, 24, 7, 8, 4
_WORTH_A_ROW = 0.01  # of the busy time


def _mean_count(count: float) -> str:
    return f"{round(count, 1):,g}"


_LAUNCHES = figure("Launches", "launches", _mean_count)
_TIME = figure("Time", "step_ns", units.duration)
_RATES = [figure("Items a second", "items_per_s", units.digits), figure("Per item", "energy_per_item_j", units.joules)]
_CLASSES = [
    text("Class", "name"),
    text("Lines", "lines"),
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
    _TIME,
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
    _TIME,
    figure("Of peak", "efficiency", units.percent),
    BOUND,
    ENERGY,
    text("Method", "method"),
]
_TRANSFERS = [
    text("Copies", "direction"),
    figure("Count", "copies", _mean_count),
    figure("Size", "bytes", lambda count: units.scaled(count, "B")),
    _TIME,
    figure("Rate", "bytes_per_s", lambda rate: units.scaled(rate, "B/s")),
]


class Step:
    """The steady step of the GPU whose step is the median."""

    def __init__(self, connection: Connection, gpus: Sequence[Row]) -> None:
        self._connection, self._gpus = connection, gpus
        self.gpu = sorted(gpus, key=lambda gpu: gpu["step_ns"])[len(gpus) // 2]
        self._limit = step_words.limit(connection, self.gpu)
        self._own = f"gpu = {self.gpu['gpu']}"

    def heading(self, in_full: bool) -> Section:
        """Return the lines on what the step costs and what limits it."""
        connection, gpu = self._connection, self.gpu
        whose = [f"the figures are those of GPU {gpu['gpu']}"] if len(self._gpus) > 1 else []
        lines = [
            ([*step_words.job(connection), *whose], ""),
            ([step_words.headline(gpu)], "bold"),
            (step_words.use(gpu, self._limit), "bold"),
            (step_words.items(gpu), ""),
            (step_words.cost(connection, gpu), ""),
        ]
        if in_full:
            outside = answer(connection, "outside_steps", 1)[0]
            whole = [*step_words.whole_time(gpu)[:1], *step_words.whole_energy(gpu)[:1]]
            lines += [
                (step_words.spread(gpu), "dim"),
                (step_words.set_aside(answer(connection, "steps_set_aside"), outside), "dim"),
                ([f"Whole run: {', '.join(whole)}"] if len(self._gpus) == 1 else [], "dim"),
                (step_words.floor(gpu), "dim"),
            ]

        def show(screen: Screen) -> None:
            for parts, style in lines:
                screen.parts(parts, style)

        return fixed(show)

    def classes(self) -> list[Section]:
        """Return the tables of the classes and of a server's batch sizes, where there are several."""
        classes = answer(self._connection, "listed_classes", where=self._own)
        if len({row["lines"] for row in classes} - {None}) < 2:  # as in `generate`, where one line runs them all
            classes = [{**row, "lines": None} for row in classes]
        batches = answer(self._connection, "by_batch_size", where=self._own)
        sections = [table_section(classes, _CLASSES, MOST_CLASSES, "step_classes")] if len(classes) > 1 else []
        if len(batches) > max(1, len(classes)):
            sections.append(table_section(batches, _BATCHES, MOST_BATCHES, "steps"))
        return sections

    def tables(self, in_full: bool, has_kernel_fix: bool) -> list[Section]:
        """Return the tables that explain the limit, or else all that say where the step goes."""
        connection, is_job = self._connection, len(self._gpus) > 1
        waits = host.section(connection, self.gpu)
        of_job = [ranks.in_a_step(connection)] if is_job else []
        phases = trees.phases(connection, [GPU, *_PHASES] if is_job else _PHASES, self.gpu["step_name"])
        modules = trees.modules(connection)
        least_ns = 0 if in_full else _WORTH_A_ROW * self.gpu["step_busy_ns"]
        rows = answer(connection, "step_kernels")
        weighty = [row for row in rows if row["step_ns"] >= least_ns]
        kernels = table_section(weighty or rows, _KERNELS, MOST_KERNELS, "kernels", len(rows))
        copies = []
        if self._limit == "transfer":
            rows = answer(connection, "step_transfers", where=f"{self._own} AND step_ns >= {least_ns}")
            copies = [table_section(rows, _TRANSFERS, MOST_TRANSFERS)]
        if in_full:
            categories = table_section(answer(connection, "step_categories"), _CATEGORIES, MOST_CATEGORIES)
            return [waits, *of_job, categories, *copies, phases, modules, kernels]
        explaining = {
            "kernel": [modules, *[kernels] * has_kernel_fix] if modules.most else [phases, kernels],
            "host": [] if waits.most else [phases],
            "transfer": [*copies, phases],
            "communication": [] if is_job else [phases, kernels],
        }
        return [waits, *of_job, *explaining[self._limit]]
