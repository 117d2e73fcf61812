"""Puts a GPU's memory into words, for the screen and the page alike."""

from collections.abc import Sequence

from kpipe.core import database, units
from kpipe.core.database import Connection, Row

_FARTHEST = 100  # times the batch, beyond which a figure would claim too much
_SAME_PEAK, _WORTH_CHECKPOINTING = 1.02, 0.1


def size(count: float | None) -> str:
    """Format a number of bytes."""
    return units.scaled(count, "B")


def fullest(connection: Connection, where: str = "true") -> Row | None:
    """Return the row of `memory_use` with the highest peak, and with `is_early` if the program was still running."""
    query = f"""
        SELECT *, coalesce(NOT peak_is_final, false) AS is_early
        FROM memory_use LEFT JOIN (SELECT gpu, peak_is_final FROM summary) USING (gpu)
        WHERE {where} ORDER BY peak_bytes DESC LIMIT 1
    """
    return next(iter(database.rows(connection, query)), None)


def _lies_outside(use: Row) -> bool:
    return bool(use["recorded_peak_bytes"] and use["peak_bytes"] > _SAME_PEAK * use["recorded_peak_bytes"])


def own_rows(use: Row) -> str:
    """Return the condition for the rows of a table that belong to a row of `memory_use`."""
    return f"rank = {use['rank']} AND gpu IS NOT DISTINCT FROM {'NULL' if use['gpu'] is None else use['gpu']}"


def headline(use: Row) -> list[str]:
    """Return the peak, what is held beyond it, and what would fit."""
    parts = [f"Memory: {size(use['peak_bytes'])} of tensors at the peak{' so far' * use['is_early']}"]
    if use["peak_reserved_bytes"]:
        parts.append(f"{size(use['peak_reserved_bytes'])} reserved")
    if use["driver_bytes"]:
        parts.append(f"{size(use['driver_bytes'])} outside PyTorch")
    if use["headroom_bytes"] is not None:
        parts.append(f"{size(max(0, use['headroom_bytes']))} of headroom")
    if use["fits_batch_times"] and not (use["is_early"] and _lies_outside(use)):  # larger batches may be yet to come
        factor = f"{use['fits_batch_times']:g}" if use["fits_batch_times"] <= _FARTHEST else f"over {_FARTHEST}"
        parts.append(f"{factor} times the batch would fit (predicted)")
    return parts


def notes(connection: Connection, use: Row) -> list[str]:
    """Return the sentences that go with the owners."""
    found = []
    if _lies_outside(use):
        found.append(
            f"The highest peak lay outside the recorded steps. These owners are of {size(use['recorded_peak_bytes'])}."
        )
    query = f"FROM checkpointing WHERE {own_rows(use)} AND saved_bytes > ? ORDER BY saved_bytes DESC LIMIT 1"
    for best in database.rows(connection, query, _WORTH_CHECKPOINTING * use["peak_bytes"]):
        cost_ns = best["step_cost_ns"]
        cost = f", for an estimated {units.duration(cost_ns)} more of kernels a step" if cost_ns else ""
        found.append(f"Checkpointing each {best['class_name']} would free {size(best['saved_bytes'])}{cost}.")
    return found


def without_owners(connection: Connection, gpus: Sequence[Row]) -> list[str]:
    """Return the peak where no allocations were recorded: PyTorch's own count, or else the driver's."""
    if gpu := max(
        (gpu for gpu in gpus if gpu["peak_memory_bytes"]), key=lambda gpu: gpu["peak_memory_bytes"], default=None
    ):
        return [
            f"Memory: {size(gpu['peak_memory_bytes'])} of tensors at the peak{' so far' * (not gpu['peak_is_final'])}"
        ]
    (found,) = database.rows(connection, "SELECT max(reserved_bytes) AS most FROM memory WHERE rank IS NULL")
    return (
        [f"Memory: up to {size(found['most'])} in use, by the driver's count for all processes"]
        if found["most"]
        else []
    )
