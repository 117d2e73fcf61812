"""Decides whether a comparison fails --fail-over, --fail-over-energy or --fail-over-memory.

A step's time is judged by what it took, stalls and all. A rise fails if it exceeds the limit and the 2% by which two
runs differ anyway. Noise in the steps excuses nothing, since a loss could then hide behind the noise that it makes.
"""

import math
import re
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from kpipe.analysis.compare.causes import RUN_TO_RUN
from kpipe.analysis.compare.result import ClassRow, KernelRow, TotalRow
from kpipe.core.errors import KpipeError

_GATED_SHARE = 0.005  # of the kernel time: a lesser kernel cannot fail a gate by itself


def parse_limit(limit: float | str | None, flag: str) -> float | None:
    """Return a limit as a share. Text is in percent, as on the command line, and a number is a share already."""
    if isinstance(limit, str):
        found = re.fullmatch(r"\s*(\d+\.?\d*|\.\d+)\s*(%?)\s*", limit)
        is_ambiguous = found and not found[2] and 0 < float(found[1]) < 1
        if not found or is_ambiguous:
            raise KpipeError(f"{flag} {limit!r}: write a percentage, such as 5% or 0.5%")
        return float(found[1]) / 100
    if limit is not None and not 0 <= limit < math.inf:
        raise KpipeError(f"{flag} must be 0 or more")
    if limit is not None and limit >= 1:
        name = flag.removeprefix("--").replace("-", "_")
        message = f'{name}={limit:g} is a share, and so means {limit:.0%}. For {limit:g}%, write "{limit:g}%".'
        warnings.warn(message, stacklevel=3)
    return limit


def _failures(subject: str, before: float, rise: float, noise: float, limit: float) -> list[str]:
    if before > 0 and rise > max(limit * before, noise):
        return [f"{subject} rose by {rise / before:.1%}, more than {100 * limit:g}%."]
    return []


def time_failures(total: TotalRow, kernels: Sequence[KernelRow], limit: float, by_item: bool) -> list[str]:
    """Return a sentence for the total, and for each kernel whose launches take longer, or that takes longer an item."""
    found = _failures("The time", total["a_ns"], total["change_ns"], RUN_TO_RUN * total["a_ns"], limit)
    if found and total["change_ns"] < total["noise_ns"]:
        found[0] += " A's own steps vary so much that this may be chance: record both for longer."
    if not found:
        kernel_rise = total["b_kernel_ns"] - total["a_kernel_ns"]
        found = _failures("The kernel time", total["a_kernel_ns"], kernel_rise, total["kernel_noise_ns"], limit)
    for row in kernels:
        if row["a_ns"] >= _GATED_SHARE * total["a_kernel_ns"]:
            longer = row["slower_ns"] + row["clocks_ns"] + row["shapes_ns"] + by_item * row["launches_ns"]
            found += _failures(f"The duration of {row['label']}", row["b_ns"] - longer, longer, row["noise_ns"], limit)
    return found


def class_failures(classes: Sequence[ClassRow], unit: Literal["ns", "energy_j"], limit: float) -> list[str]:
    """Return a sentence for the whole mix, and for each class, whose time or energy rose by more than A's noise."""
    found, rows = [], list[Mapping[str, Any]](classes)
    for row in rows:
        if (before := row[f"a_{unit}"]) and (after := row[f"b_{unit}"]):
            subject = f"The {'time' if unit == 'ns' else 'energy'} of {row['name']}"
            found += _failures(subject, before, after - before, row["noise_ns"] / max(row["a_ns"], 1) * before, limit)
    return found


def energy_failures(total: TotalRow, limit: float) -> list[str]:
    """Return a sentence if the total energy rose by more than the limit, and than the sensor can tell."""
    before, after = total["a_energy_j"], total["b_energy_j"]
    if not before or not after:
        raise KpipeError("--fail-over-energy needs the energy of both runs, and one lacks it. Its findings say why.")
    found = _failures("The energy", before, after - before, RUN_TO_RUN * before, limit)
    if found and after - before < (total["energy_noise_j"] or 0):
        found[0] += " The sensor is so unsure of it that this may be chance: record both for longer."
    return found


def memory_failures(before: int | None, after: int | None, limit: float) -> list[str]:
    """Return a sentence if the peak of memory rose by more than the limit."""
    if not before or not after:
        raise KpipeError(
            "--fail-over-memory needs the peak of both runs, and one lacks it. `kpipe capture` records it."
        )
    return _failures("The peak of memory", before, after - before, 0, limit)
