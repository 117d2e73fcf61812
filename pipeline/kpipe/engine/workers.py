"""Runs tasks in threads, in processes of this machine, or on a Dask cluster whose workers see the same folders.

A task runs again if its worker is lost, so it must write only to a folder that it names anew each time.
"""

import operator
import os
import pickle
import signal
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from kpipe.core.errors import KpipeError
from kpipe.version import VERSION

T = TypeVar("T")
R = TypeVar("R")

_CONNECT_S, WORKERS_S = 15, 30
_IDLE_S = 300  # a process whose parent was killed ends after this long
_DEFAULT_JOBS = 4


class Lost:
    """The result of a task whose worker died each time that it was tried."""


def default_jobs() -> int:
    """Return how many tasks this machine runs at once."""
    return min(_DEFAULT_JOBS, os.cpu_count() or 1)


class Threads:
    """Threads cost nothing to start, and take turns at whatever is written in Python."""

    def __init__(self, jobs: int) -> None:
        self._jobs = jobs

    def map(self, function: Callable[[T], R], tasks: Sequence[T]) -> Iterator[R | Lost]:
        """Yield the tasks' results in their order."""
        with ThreadPoolExecutor(self._jobs) as pool:
            yield from pool.map(function, tasks)


class Processes:
    """Processes of this machine. Unlike the standard library's, loky's do not run the user's script again."""

    def __init__(self, jobs: int) -> None:
        self._jobs = jobs

    def _attempt(self, function: Callable[[T], R], tasks: Sequence[T]) -> Iterator[R]:
        """Yield results until a process dies, which ends the whole pool."""
        import loky

        pool = loky.ProcessPoolExecutor(
            min(self._jobs, len(tasks)),
            timeout=_IDLE_S,
            initializer=signal.signal,  # Ctrl-C reaches every process, and only the caller should act on it
            initargs=(signal.SIGINT, signal.SIG_IGN),
        )
        futures = []
        try:
            futures += [pool.submit(function, task) for task in tasks]
            yield from (future.result() for future in futures)
        except BrokenExecutor:
            return
        finally:
            pool.shutdown(kill_workers=not all(future.done() for future in futures))

    def map(self, function: Callable[[T], R], tasks: Sequence[T]) -> Iterator[R | Lost]:
        """Yield the tasks' results in their order. After a death, the next task runs alone to see if it is to blame."""
        done = 0
        while done < len(tasks):
            for result in self._attempt(function, tasks[done:]):
                yield result
                done += 1
            if done < len(tasks):
                alone = list(self._attempt(function, [tasks[done]]))
                yield alone[0] if alone else Lost()
                done += 1


def _on_worker(function: Callable[[T], R], task: T, version: str, shared: Path) -> R:
    if version != VERSION:
        raise KpipeError(f"a worker has kpipe {VERSION}, and this machine {version}. Install the same on all.")
    if not shared.exists():
        raise KpipeError(f"a worker cannot see {shared}. The inputs and the run must be in a folder that all share.")
    return function(task)


class Cluster:
    """A Dask cluster. Its scheduler runs a lost worker's tasks again elsewhere."""

    def __init__(self, client: Any, shared: Path) -> None:
        self._client, self._shared = client, shared

    def _submit(self, task: Callable[[], object]) -> Any:
        """Send a task as bytes that only a worker unpacks, so that the scheduler needs no kpipe."""
        import cloudpickle

        return self._client.submit(
            operator.call, self._client.submit(pickle.loads, cloudpickle.dumps(task), pure=False), pure=False
        )

    def map(self, function: Callable[[T], R], tasks: Sequence[T]) -> Iterator[R | Lost]:
        """Yield the tasks' results in their order."""
        import distributed

        futures = [self._submit(partial(_on_worker, function, task, VERSION, self._shared)) for task in tasks]
        try:
            self._client.wait_for_workers(1, timeout=WORKERS_S)  # a cluster may start them only once it has tasks
        except TimeoutError as error:
            raise KpipeError(
                f"the cluster at {self._client.scheduler.address} has had no worker for {WORKERS_S} s"
            ) from error
        while futures:
            try:
                yield futures.pop(0).result()
            except distributed.KilledWorker:
                yield Lost()
            except (ImportError, distributed.CancelledError) as error:
                raise KpipeError(f"the cluster at {self._client.scheduler.address} failed: {error}") from error


@contextmanager
def connected(address: str, shared: Path) -> Iterator[Cluster]:
    """Connect to the scheduler at `address`. Every worker must see the folder `shared`."""
    try:
        import distributed
    except ImportError as error:
        raise KpipeError("--scheduler needs kpipe's dask extra: `pip install distributed`") from error
    try:
        client = distributed.Client(address, timeout=_CONNECT_S, set_as_default=False)
    except (OSError, ValueError) as error:
        raise KpipeError(f"no Dask scheduler answers at {address}: {error}") from error
    with client:
        yield Cluster(client, shared)
