"""Turns a run's inputs into facts, each by itself, and only when they have changed."""

import hashlib
import json
import os
import re
import shutil
import uuid
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kpipe.errors import Finding, KpipeError
from kpipe.options import Options
from kpipe.readers import detect
from kpipe.readers.facts import VERSION, Facts

Entry = dict[str, Any]  # an element of run.json's `inputs`


@dataclass(frozen=True)
class Task:
    """All that is needed to read one input, in this process or on a worker that shares the folders."""

    path: Path
    known: list[Entry]  # what earlier analyses of the run read
    run: Path
    staging: Path
    options: Options
    memory_limit: str | None


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _facts_name(sha256: str, options: Options) -> str:
    reading = json.dumps([VERSION, sha256, options.number_format, options.power_interval_s])
    return hashlib.sha256(reading.encode()).hexdigest()[:16]


def relative(path: Path, run: Path) -> str:
    return os.path.relpath(path.resolve(), run.resolve())


def natural_order(path: str) -> list[str]:
    """rank2 before rank10."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", path)]


def read_input(task: Task) -> Entry:
    """The input's manifest entry. Its facts are then in the run or in the staging folder."""
    path, stat = task.path, task.path.stat()
    entry: Entry = {"path": relative(path, task.run), "size": stat.st_size, "modified_ns": stat.st_mtime_ns}
    for known in task.known:
        if known.get("size") == stat.st_size and known.get("facts"):
            unchanged = entry.items() <= known.items() or known["sha256"] == _digest(path)
            name = _facts_name(known["sha256"], task.options)
            if unchanged and (task.run / "facts" / name / "facts.json").exists():
                return known | entry | {"facts": name}
    # A task may run twice, if its worker is lost, so it works in a folder of its own.
    draft = task.staging / f"reading-{uuid.uuid4().hex}"
    with ThreadPoolExecutor(1) as pool:
        digest = pool.submit(_digest, path)
        facts = detect.read(path, draft, task.options, task.memory_limit)
    name = _facts_name(digest.result(), task.options)
    try:
        draft.rename(task.staging / "facts" / name)
    except OSError:
        shutil.rmtree(draft)
    return entry | {"sha256": digest.result(), "kind": facts.kind, "tool_version": facts.tool_version, "facts": name}


def attempt(task: Task) -> Entry | KpipeError:
    try:
        return read_input(task)
    except KpipeError as error:
        return error


def check_readable(path: Path) -> None:
    if not path.exists():
        raise KpipeError(f"{path}: no such file")
    if not path.is_file():
        raise KpipeError(f"{path}: not a regular file. Save it to one first.")
    if not os.access(path, os.R_OK):
        raise KpipeError(f"{path}: permission denied")


def read_here(tasks: list[Task], jobs: int, report: Callable[[str], None]) -> list[Entry | KpipeError]:
    results: list[Entry | KpipeError] = []
    with ThreadPoolExecutor(jobs) as pool:
        futures = [pool.submit(attempt, task) for task in tasks]
        try:
            for task, future in zip(tasks, futures, strict=True):
                report(f"reading {task.path.name} ({len(results) + 1} of {len(tasks)})")
                results.append(future.result())
        finally:
            pool.shutdown(cancel_futures=True)
    return results


def load_facts(entries: list[Entry], run: Path, staging: Path, findings: list[Finding]) -> list[Facts]:
    loaded: dict[str, Facts] = {}
    for entry in entries:
        name = Path(entry["path"]).name.encode(errors="replace").decode()
        if entry["facts"] in loaded:
            message = f"{name} has the same content as {loaded[entry['facts']].label}, and was read once."
            findings.append(Finding("repeated_input", "info", message, "Leave one of them out."))
            continue
        folder = next(
            filter(Path.exists, (base / "facts" / Path(entry["facts"]).name for base in (run, staging))), None
        )
        if folder is None:
            raise KpipeError(f"{run / entry['path']} is gone, and so is what {run} had read from it")
        loaded[entry["facts"]] = Facts.load(folder)
    return list(loaded.values())
