"""Keeps the peak memory of a large analysis down."""

import gc
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

import pyarrow as pa

A = TypeVar("A")
B = TypeVar("B")

# With more activities than this, their arrays wait on disk and the stages of the analysis take turns.
MOST_IN_MEMORY = 2_000_000
# Up to this many rows, a table in DuckDB is quicker than a Parquet file, which each query must open and decode.
MOST_TO_COPY = 100_000
_LEAST_FOR_QUERIES_MB, _QUERY_BYTES_PER_ACTIVITY = 1200, 100
_OBJECTS_BETWEEN_COLLECTIONS = 200_000
_WORTH_RELEASING_KB = 1_000_000  # below this peak, fetching the pages again costs more than keeping them


def is_tight(activities: int) -> bool:
    """Say whether a run has so many activities that memory matters more than time."""
    return activities > MOST_IN_MEMORY


def limit_for_queries(activities: int) -> str:
    """Return DuckDB's memory limit where the user gives none. Left to itself, it fills most of the machine's."""
    return f"{max(_LEAST_FOR_QUERIES_MB, activities * _QUERY_BYTES_PER_ACTIVITY // 10**6)}MB"


@contextmanager
def collecting_seldom() -> Iterator[None]:
    """Make Python look for garbage seldom. An analysis makes many objects and few cycles, so it would find little."""
    usual = gc.get_threshold()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    try:
        yield
    finally:
        gc.set_threshold(*usual)


def _peak_kb() -> float:
    try:
        import resource
    except ImportError:  # on Windows
        return 0
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def release() -> None:
    """Hand freed memory back to the system, so that one stage's peak does not add to the next one's."""
    if _peak_kb() > _WORTH_RELEASING_KB:
        pa.default_memory_pool().release_unused()
        pa.system_memory_pool().release_unused()  # this is malloc_trim, and so covers NumPy's memory too


def side_by_side(activities: int, first: Callable[[], A], second: Callable[[], B]) -> tuple[A, B]:
    """Call both functions and return their results. They run on two threads unless memory is tight."""
    if is_tight(activities):
        return first(), second()
    with ThreadPoolExecutor(1) as pool:
        other = pool.submit(second)
        return first(), other.result()
