"""Decides which columns of someone's own power log hold the time, the power and the GPU. It never guesses."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from kpipe.core.errors import KpipeError
from kpipe.core.text import shortened
from kpipe.sources.power import timestamps

_POWER = {"power", "pwr", "watt", "watts", "w", "mw", "kw", "milliwatts", "wattage", "powerdraw"}
_NOT_THE_GPUS_DRAW = {
    "limit", "cap", "max", "min", "peak", "tdp", "state", "energy", "cpu", "ram", "dram", "mem", "memory", "package",
    "pkg", "system", "sys", "node", "wall", "rapl", "per", "pct", "percent", "std", "idle", "soc", "module",
}  # fmt: skip
_TIME = {"time", "timestamp", "datetime", "ts", "t", "elapsed", "seconds", "epoch", "unix"}
_GPU = {"gpu", "gpu id", "gpu index", "gpu idx", "index", "idx", "device", "device id", "device index", "id", "uuid"}
_UNITS = {
    "time": {"s": "s", "sec": "s", "secs": "s", "seconds": "s", "ms": "ms", "us": "us", "ns": "ns", "min": "min"},
    "power": {"w": "w", "watt": "w", "watts": "w", "mw": "mw", "milliwatts": "mw", "kw": "kw"},
}
_IN_WATTS = re.compile(r"[\d.,]+ ?([mk]?w)", re.IGNORECASE)
_SMI_TIMESTAMP = re.compile(r"\d{4}/\d\d/\d\d \d\d:\d\d:\d\d\.\d{3}")
_MOST_GPUS = 64


@dataclass
class Column:
    """A column of a log. It has no heading in a log without a header."""

    number: int  # from 1
    heading: str
    cells: Sequence[str]
    given_unit: str | None = None

    @property
    def words(self) -> list[str]:
        """The words and numbers in its heading."""
        return re.findall(r"[a-z]+|\d+", self.heading)

    def unit(self, role: str) -> str | None:
        """Return the unit that the user, the heading or the first cell states."""
        own = _IN_WATTS.fullmatch(self.cells[0])
        stated = [self.given_unit or "", *reversed(self.words), own[1].lower() if own else ""]
        return next((_UNITS[role][word] for word in stated if word in _UNITS[role]), None)


def unclear(problem: str, columns: Sequence[Column], example: str) -> KpipeError:
    """Return the error that lists a log's columns, and says how to name them."""
    listed = "; ".join(f"{each.number}: {shortened(each.heading or each.cells[0], 30)}" for each in columns[:40])
    return KpipeError(f"{problem}. Its columns are {listed}. Name them as in --power-columns {example}.")


def _named(role: str, given: str, columns: Sequence[Column]) -> Column:
    """Return the column that the user named by heading or number, with or without a unit after a colon."""
    name, colon, unit = given.rpartition(":")
    if not colon or unit not in _UNITS.get(role, {}):
        name, unit = given, ""
    for column in columns:
        if name in (column.heading, str(column.number)):
            return Column(column.number, column.heading, column.cells, unit or None)
    raise unclear(f"it has no column {name!r}", columns, f"{role}={columns[-1].number}")


def power(columns: Sequence[Column], given: Mapping[str, str]) -> list[Column]:
    """Return the column of power, or one for each GPU if their headings differ only in a number."""
    if "power" in given:
        return [_named("power", given["power"], columns)]
    if columns[0].heading:
        found = [each for each in columns if _POWER & set(each.words) and not _NOT_THE_GPUS_DRAW & set(each.words)]
        found = [each for each in found if "gpu" in each.heading] or found
        numbered = [each for each in found if re.search(r"\d", each.heading)]
        if len(numbered) > 1 and len({re.sub(r"\d+", "", each.heading) for each in numbered}) == 1:
            return numbered
    else:
        found = [each for each in columns if any(map(_IN_WATTS.fullmatch, each.cells[:_MOST_GPUS]))]
        # Of nvidia-smi's fields, only those of power have two decimals.
        if not found and any(_SMI_TIMESTAMP.fullmatch(each.cells[0]) for each in columns):
            found = [each for each in columns if re.fullmatch(r"\d{1,4}[.,]\d\d", each.cells[0])]
        found = [each for each in found if len(set(each.cells)) > 1] or found  # a limit never changes
    if len(found) != 1:
        problem = "several of its columns may be" if found else "none of its columns is plainly"
        raise unclear(f"{problem} the GPU's power", columns, f"power={(found or columns)[-1].number}")
    return found


def time(columns: Sequence[Column], given: Mapping[str, str]) -> Column | None:
    """Return the column of times. A date with its time is better than a time of day, and that than a mere number."""
    if "time" in given:
        return _named("time", given["time"], columns)
    headed = [each for each in columns if _TIME & set(each.words)]
    stamped = [each for each in columns if timestamps.parse(each.cells[0]) and (each in headed or ":" in each.cells[0])]
    of_day = [each for each in columns if timestamps.TIME_OF_DAY.fullmatch(each.cells[0])]
    found = (
        stamped[:1] or of_day or headed or [each for each in columns if ":" in each.cells[0] and " " in each.cells[0]]
    )
    if len(found) > 1:
        raise unclear("several of its columns may be the time", columns, f"time={found[0].number}")
    return found[0] if found else None


def _takes_turns(cells: Sequence[str]) -> bool:
    """Say whether a column repeats 0, 1, … as nvidia-smi's `index` does."""
    count = len(set(cells))
    return 1 < count < len(cells) and all(cell == str(row % count) for row, cell in enumerate(cells))


def _names_gpus(cells: Sequence[str]) -> bool:
    """Say whether a column has a few values, all about equally often. `gpu` may be a load, and
    `index` a row's number.
    """
    counts = Counter(cells).values()
    return len(counts) <= min(_MOST_GPUS, len(cells) / 2) and max(counts) <= 2 * min(counts)


def gpu(columns: Sequence[Column], given: Mapping[str, str]) -> Column | None:
    """Return the column that tells the GPUs apart, if there is one."""
    if "gpu" in given:
        return _named("gpu", given["gpu"], columns)
    by_uuid = [each for each in columns if re.match(r"GPU-[0-9a-f]{8}-", each.cells[0], re.IGNORECASE)]
    in_turns = [each for each in columns if _takes_turns(each.cells)]
    headed = [each for each in columns if " ".join(each.words) in _GPU and _names_gpus(each.cells)]
    # Each GPU has a row in the first round, and a load would stay at one value for a while.
    headed = [
        each
        for each in headed
        if len(set(each.cells[: 2 * len(set(each.cells))])) == len(set(each.cells)) or "id" in each.heading
    ]
    return next(iter(by_uuid + headed + in_turns), None)
