"""A thread's whereabouts over time, and the arithmetic on that."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from kpipe.core.arrays import EARLIEST_NS, NONE, Array, factorize


class Place(NamedTuple):
    """Where a thread is and what it does there. The public table `host_time` explains the fields."""

    tid: int | None = None
    operator: str | None = None
    function: str | None = None
    location: str | None = None
    model_location: str | None = None
    callers: str | None = None
    cause: str | None = None
    method: str | None = None


@dataclass
class Track:
    """From edges[i] up to the next edge, the thread is at places[index[i]], or nowhere if that index is NONE."""

    edges: Array
    index: Array
    places: Sequence[Place]

    @classmethod
    def of(cls, start_ns: Array, end_ns: Array, index: Array, places: Sequence[Place]) -> "Track":
        """Make a track from stretches in any order. Where two overlap, the later one takes over."""
        order = np.argsort(start_ns, kind="stable")
        start_ns, end_ns = start_ns[order], end_ns[order]
        end_ns = np.minimum(np.maximum(start_ns, end_ns), np.append(start_ns[1:], end_ns.max(initial=0)))
        edges = np.append(EARLIEST_NS, np.column_stack([start_ns, end_ns]).ravel()).astype(np.int64)
        indices = np.append(NONE, np.column_stack([index[order], np.full(len(order), NONE)]).ravel())
        lasts = np.append(np.diff(edges) > 0, True)
        return cls(edges[lasts], indices[lasts].astype(np.int64), places)

    def at(self, times_ns: Array) -> Array:
        """Return the index that holds at each of these times."""
        return np.asarray(self.index[np.searchsorted(self.edges, times_ns, side="right") - 1])

    def combined(self, other: "Track", rule: Callable[[Place | None, Place | None], Place | None]) -> "Track":
        """Return the track that is, at each moment, where the rule puts it for the places of the two."""
        edges, width = np.union1d(self.edges, other.edges), len(other.places) + 1
        pairs, which = factorize((self.at(edges) + 1) * width + other.at(edges) + 1)
        ours, theirs = [None, *self.places], [None, *other.places]
        found = [rule(ours[pair // width], theirs[pair % width]) for pair in pairs.tolist()]
        numbers = {place: number for number, place in enumerate(dict.fromkeys(filter(None, found)))}
        index = np.array([numbers[place] if place else NONE for place in found])[which]
        changes = np.append(True, np.diff(index) != 0)
        return Track(edges[changes], index[changes], list(numbers))

    def pieces(self, start_ns: Array, end_ns: Array) -> tuple[Array, Array, Array, Array]:
        """Cut stretches at the track's edges. Return each piece's stretch, start, end and index."""
        first, last = np.searchsorted(self.edges, start_ns, "right") - 1, np.searchsorted(self.edges, end_ns) - 1
        counts = (last - first + 1).clip(0)
        stretch = np.repeat(np.arange(len(counts)), counts)
        edge = np.arange(counts.sum()) + np.repeat(first - (np.cumsum(counts) - counts), counts)
        ends = np.append(self.edges[1:], end_ns.max(initial=0))[edge]
        return (
            stretch,
            np.maximum(self.edges[edge], start_ns[stretch]),
            np.minimum(ends, end_ns[stretch]),
            self.index[edge],
        )

    def totals(self, start_ns: Array, end_ns: Array) -> tuple[Array, Array, Array]:
        """Return the time at each place in each stretch, as the stretch, the index and the time, longest first."""
        stretch, starts, ends, index = self.pieces(start_ns, end_ns)
        width = len(self.places) + 1
        keys, which = factorize(stretch * width + index + 1)
        time_ns = np.bincount(which, ends - starts, len(keys))
        order = np.lexsort((-time_ns, keys // width))
        return keys[order] // width, keys[order] % width - 1, time_ns[order]
