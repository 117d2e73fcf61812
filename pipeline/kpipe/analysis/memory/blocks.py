"""Pairs the allocations and frees of one recording into blocks, each with the events between which it is alive."""

import json
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from kpipe.core.arrays import Array

SITE_COLUMNS = "kind", "backward", "recomputed", "in_optimizer", "operator", "modules", "location", "model_location"


class Site(NamedTuple):
    """What is known of where a block was asked for."""

    kind: str | None = None
    backward: bool | None = None
    recomputed: bool | None = None
    in_optimizer: bool | None = None
    operator: str | None = None
    modules: str | None = None
    location: str | None = None
    model_location: str | None = None

    @property
    def chain(self) -> list[tuple[str, str]]:
        """The path and the class of each module around it, outermost first."""
        return [(path, class_name) for path, class_name in json.loads(self.modules or "[]")]


@dataclass
class Blocks:
    """Moment 0 is before the first event, and moment n just after the nth. A block is alive from `start` until `end`.

    The first four arrays have an entry for each block, in order of start, and the other two for each moment.
    """

    start: Array
    end: Array  # `moments` if it is never freed
    size: Array
    site: Array
    time_ns: Array
    reserved_bytes: Array  # NaN where it is unknown
    sites: list[Site]

    @property
    def moments(self) -> int:
        """How many there are."""
        return len(self.time_ns)

    def having(self, field: str, *values: object) -> Array:
        """Return the blocks whose site has one of these values."""
        return np.asarray(np.array([getattr(site, field) in values for site in self.sites])[self.site])

    def level(self, sizes: Array, start: Array | None = None, end: Array | None = None) -> Array:
        """Return for each moment the sum of `sizes` over the blocks that are alive, by default in their real lives."""
        added = np.bincount(self.start if start is None else start, sizes, self.moments + 1)
        return np.cumsum(added - np.bincount(self.end if end is None else end, sizes, self.moments + 1))[:-1]

    def alive_at(self, moment: int) -> Array:
        """Return the blocks that are alive then."""
        return np.asarray((self.start <= moment) & (self.end > moment))

    @cached_property
    def allocated_bytes(self) -> Array:
        """For each moment, all that is alive."""
        return self.level(self.size)

    @cached_property
    def peak(self) -> int:
        """The moment at which that is most."""
        return int(self.allocated_bytes.argmax())


def paired(events: pa.Table) -> Blocks:
    """Take one device's rows of the facts `memory_events`.

    A block that is freed and was never seen had been there from the start. So had whatever the first event's total
    leaves unexplained, which becomes one block.
    """
    numbers = {Site(): 0}
    described = zip(*(events[name].to_pylist() for name in SITE_COLUMNS), strict=True)
    site_of = [numbers.setdefault(Site(*row), len(numbers)) for row in described]
    earlier = events["is_earlier"].to_pylist().count(True)
    moments = len(events) - earlier + 1
    rows: list[list[int]] = []
    alive: dict[int, list[int]] = {}
    for row, (address, size) in enumerate(zip(events["address"].to_pylist(), events["bytes"].to_pylist(), strict=True)):
        moment = max(0, row - earlier + 1)
        if block := alive.pop(address, None):  # a new block at its address shows that it is gone, too
            block[1] = moment
            block[2] = -size if size < 0 and not block[0] else block[2]
        elif size < 0:
            rows.append([0, moment, -size, 0])
        if size > 0:
            rows.append(alive.setdefault(address, [moment, moments, size, site_of[row]]))
    if moments > 1 and (total := events["allocated_bytes"][earlier].as_py()) is not None:
        unexplained = total - events["bytes"][earlier].as_py() - sum(row[2] for row in rows if not row[0])
        rows += [[0, moments, unexplained, 0]] * (unexplained > 0)
    start, end, size, site = np.array(sorted(rows, key=lambda row: row[0]), np.int64).reshape(-1, 4).T
    at = np.append(max(0, earlier - 1), np.arange(earlier, len(events)))
    reserved = events["reserved_bytes"].to_numpy().astype(float)[at]
    return Blocks(start, end, size, site, events["time_ns"].to_numpy()[at], reserved, list(numbers))
