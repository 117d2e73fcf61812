"""Two computations at once, for the stages that every other stage waits for."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from kpipe.models.per_activity import MOST_IN_MEMORY

A = TypeVar("A")
B = TypeVar("B")


def both(activities: int, first: Callable[[], A], second: Callable[[], B]) -> tuple[A, B]:
    """Their results. With so many `activities` that memory matters more than time, they take turns."""
    if activities > MOST_IN_MEMORY:
        return first(), second()
    with ThreadPoolExecutor(1) as pool:
        other = pool.submit(second)
        return first(), other.result()
