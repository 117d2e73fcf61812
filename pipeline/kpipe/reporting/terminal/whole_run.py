"""Makes the sections of the screen for a run with no steps, whose figures are for all of it."""

from collections.abc import Sequence

from kpipe.core import units
from kpipe.core.database import Connection, Row
from kpipe.reporting import step_words
from kpipe.reporting.terminal import host, ranks, trees
from kpipe.reporting.terminal.columns import BOUND, ENERGY, GPU, ORIGIN, PHASE, figure, table_section, text
from kpipe.reporting.terminal.console import Screen
from kpipe.reporting.terminal.sections import Section, fixed
from kpipe.store.query import answer

MOST_KERNELS = 10

_PHASES = [
    PHASE,
    figure("Times", "instances"),
    figure("Launches", "launches"),
    figure("Host", "host_ns", units.duration),
    figure("Busy", "busy_ns", units.duration),
    figure("Idle", "idle_ns", units.duration),
    figure("Of peak", "peak_utilisation", units.percent),
    ENERGY,
    figure("Per item", "energy_per_item_j", units.joules),
    text("Method", "energy_method"),
]
_KERNELS = [
    text("Kernel", "label"),
    ORIGIN,
    figure("Launches", "launches"),
    figure("Time", "total_ns", units.duration),
    figure("Headroom", "headroom_ns", units.duration),
    figure("Of peak", "efficiency", units.percent),
    BOUND,
    ENERGY,
    text("Method", "method"),
]


def heading(connection: Connection, gpus: Sequence[Row]) -> Section:
    """Return the totals: two lines for one GPU, or else a table."""
    if len(gpus) != 1:
        return ranks.in_the_run(connection)

    def show(screen: Screen) -> None:
        screen.parts(step_words.whole_time(gpus[0]))
        screen.parts(step_words.whole_energy(gpus[0]))

    return fixed(show)


def tables(connection: Connection, gpus: Sequence[Row]) -> list[Section]:
    """Return the tables that say where the time goes."""
    return [
        *(host.section(connection, gpu) for gpu in gpus[:1]),
        trees.phases(connection, [GPU, *_PHASES] if len(gpus) > 1 else _PHASES),
        trees.modules(connection),
        table_section(answer(connection, "kernel_ranking"), _KERNELS, MOST_KERNELS, "kernels"),
    ]
