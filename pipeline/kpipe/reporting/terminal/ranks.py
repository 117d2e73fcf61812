"""Prints the tables of a job's GPUs and ranks. Of many, they list the typical one and those that stand out."""

from collections.abc import Sequence

from kpipe.core import units
from kpipe.core.database import Connection, Row
from kpipe.reporting.terminal.columns import ENERGY, Column, figure, show_rows, table_section, text
from kpipe.reporting.terminal.console import Screen
from kpipe.reporting.terminal.sections import Section
from kpipe.store.query import answer

MOST_GPUS, _MOST_OF_LARGE_JOB = 8, 5

_GPU = Column("GPU", "gpu", lambda row: f"{row['note'] or ''} {row['gpu']}".strip())
_IN_A_STEP = [
    _GPU,
    figure("Rank", "rank"),
    text("Host", "host"),
    figure("Step", "one_step_ns", units.duration),
    figure("Energy", "one_step_j", units.joules),
    figure("Busy", "step_busy_ns", units.duration),
    figure("Exposed communication", "step_exposed_ns", units.duration),
    figure("Waiting", "step_wait_ns", units.duration),
]
_IN_THE_RUN = [
    _GPU,
    text("Host", "host"),
    text("Model", "name"),
    figure("Span", "span_ns", units.duration),
    figure("Busy", "busy_ns", units.duration),
    figure("Idle", "idle_ns", units.duration),
    ENERGY,
    figure("Power", "mean_power_w", units.watts),
]
_COMMUNICATION = [
    Column("Rank", "rank", lambda row: f"{row['note'] or ''} {row['rank']}".strip()),
    figure("Compute in all", "compute_ns", units.duration),
    figure("Communication", "communication_ns", units.duration),
    figure("Hidden", "hidden_ns", units.duration),
    figure("Exposed", "exposed_ns", units.duration),
    figure("Waiting", "wait_ns", units.duration),
    figure("Energy waiting", "wait_energy_j", units.joules),
]


def _notable(rows: Sequence[Row]) -> Sequence[Row]:
    return rows if len(rows) <= MOST_GPUS else [row for row in rows if row["note"]][:_MOST_OF_LARGE_JOB]


def _of_gpus(rows: Sequence[Row], columns: Sequence[Column]) -> Section:
    """The rows come with the most notable first. Those that are shown are put in order, unless the job is large."""
    first_of_gpu: dict[int, Row] = {}
    for row in rows:
        first_of_gpu.setdefault(row["gpu"], row)
    notable = _notable(list(first_of_gpu.values()))

    def show(screen: Screen, size: int) -> None:
        shown = notable[:size]
        if len(first_of_gpu) <= MOST_GPUS:
            shown = sorted(shown, key=lambda row: row["gpu"])
        show_rows(screen, shown, columns, len(first_of_gpu), "summary")

    return Section(show, len(notable), 2)


def in_a_step(connection: Connection) -> Section:
    """Return the section with each GPU's step, which is that with no profiler where it is known."""
    rows = [
        {
            **row,
            "one_step_ns": row["plain_step_ns"] or row["step_ns"],
            "one_step_j": row["plain_step_energy_j" if row["plain_step_ns"] else "step_energy_j"],
        }
        for row in answer(connection, "step_ranks", where="steps > 0")
    ]
    return _of_gpus(rows, _IN_A_STEP)


def in_the_run(connection: Connection) -> Section:
    """Return the section with each GPU's whole run."""
    return _of_gpus(answer(connection, "notable_ranks"), _IN_THE_RUN)


def communication(connection: Connection) -> Section:
    """Return the section with each rank's communication in the whole run."""
    rows = answer(connection, "communicating_ranks")
    return table_section(_notable(rows), _COMMUNICATION, MOST_GPUS, "ranks", len(rows))
