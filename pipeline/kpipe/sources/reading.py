"""Reads one of a run's inputs into facts, unless the run has them already."""

import os
import shutil
import uuid
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from kpipe.core.errors import KpipeError
from kpipe.core.options import Options
from kpipe.facts import cache
from kpipe.sources import registry
from kpipe.store.manifest import InputEntry


@dataclass(frozen=True)
class Task:
    """All that is needed to read one input, in this process or on a worker that shares the folders."""

    path: Path
    known: Sequence[InputEntry]  # what earlier analyses read from files that may be this one
    run: Path
    staging: Path
    options: Options
    memory_limit: str | None


def check_readable(path: Path) -> None:
    """Refuse a path that is not a regular file which this user may read."""
    if not path.exists():
        raise KpipeError(f"{path}: no such file")
    if not path.is_file():
        raise KpipeError(f"{path}: not a regular file. Save it to one first.")
    if not os.access(path, os.R_OK):
        raise KpipeError(f"{path}: permission denied")


def _read_anew(task: Task) -> InputEntry:
    stat = task.path.stat()
    draft = task.staging / f"reading-{uuid.uuid4().hex}"  # a task runs twice if its worker is lost
    with ThreadPoolExecutor(1) as pool:
        digest = pool.submit(cache.digest, task.path)
        facts = registry.read(task.path, draft, task.options, task.memory_limit)
    name = cache.folder_name(digest.result(), task.options)
    try:
        draft.rename(task.staging / "facts" / name)
    except OSError:  # another task has read the same content
        shutil.rmtree(draft)
    return InputEntry(
        path=cache.relative_path(task.path, task.run),
        size=stat.st_size,
        modified_ns=stat.st_mtime_ns,
        sha256=digest.result(),
        kind=facts.kind,
        tool_version=facts.tool_version,
        facts=name,
    )


def attempt(task: Task) -> InputEntry | KpipeError:
    """Return an input's manifest entry, or why it cannot be read. Its facts are then in the run or
    its staging folder.
    """
    if not task.path.exists():
        raise KpipeError(f"{task.path} is not there for the worker that should read it. All must see the same folders.")
    try:
        return cache.find(task.path, task.run, task.known, task.options) or _read_anew(task)
    except KpipeError as error:
        return error
