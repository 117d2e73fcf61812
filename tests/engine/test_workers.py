"""Processes give their results in order, and a task whose process dies runs again."""

import os
from pathlib import Path

from kpipe.engine import workers


def square(number):
    """The task 3 kills its process once, and the task 5 every time."""
    if number == 5 or (number == 3 and not Path("died").exists()):
        Path("died" if number == 3 else "doomed").touch()
        os.kill(os.getpid(), 9)
    return number**2


def test_only_the_task_that_always_kills_its_process_is_lost():
    results = list(workers.Processes(1).map(square, range(8)))
    assert isinstance(results.pop(5), workers.Lost)
    assert results == [0, 1, 4, 9, 16, 36, 49]
    assert Path("died").exists()
