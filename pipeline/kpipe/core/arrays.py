"""Helpers for NumPy arrays that have an entry for each of millions of launches."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Array = NDArray[Any]

NONE = -1  # stands for NULL in an array of ids, and as an index it picks an array's last entry
EARLIEST_NS, LATEST_NS = -(2**62), 2**62  # beyond any real time, yet safe to add to in 64 bits


def groups(keys: Array) -> dict[int, Array]:
    """Return the positions of each distinct key. Keys and positions both come in rising order."""
    if not len(keys):
        return {}
    lowest, highest = int(keys.min()), int(keys.max())
    if lowest == highest:
        return {lowest: np.arange(len(keys))}
    # NumPy sorts 16-bit integers by radix, in linear time.
    sortable = (keys - lowest).astype(np.uint16) if highest - lowest < 2**16 else keys
    order = np.argsort(sortable, kind="stable")
    boundaries = np.flatnonzero(np.diff(sortable[order])) + 1
    return {int(keys[positions[0]]): positions for positions in np.split(order, boundaries)}


def factorize(values: Array) -> tuple[Array, Array]:
    """Return the distinct values in order, and each value's index among them, as np.unique does but by hashing."""
    encoded = pa.array(values).dictionary_encode()
    distinct = encoded.dictionary.to_numpy()
    order = np.argsort(distinct)
    return distinct[order], np.argsort(order).astype(np.int32)[encoded.indices.to_numpy()]


def map_distinct(values: Array, function: Callable[[int], int]) -> Array:
    """Apply a function to integers of which few are distinct. It is called once for each, in order of appearance."""
    if len(values) and values.min() == values.max():
        return np.full(len(values), function(int(values[0])))
    encoded = pa.array(values).dictionary_encode()
    results = np.array([function(value) for value in encoded.dictionary.to_pylist()], np.int64)
    return np.asarray(results[encoded.indices])


def ranks_by_size(sizes: Array) -> Array:
    """Return each entry's place when they are ordered from the largest, which has place 0."""
    return np.argsort(np.argsort(-sizes, kind="stable"))


def with_nulls(values: Array, missing: Array) -> pa.Array:
    """Convert an array to Arrow, with NULL wherever `missing` is true."""
    return pa.array(values, mask=missing if missing.any() else None)


def is_one_of(column: pa.ChunkedArray, *values: object) -> Array:
    """Say for each entry of an Arrow column whether it is among these values."""
    encoded = column.combine_chunks().dictionary_encode(null_encoding="encode")
    return np.asarray(np.array([each in values for each in encoded.dictionary.to_pylist()], bool)[encoded.indices])
