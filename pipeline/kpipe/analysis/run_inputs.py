"""Collects the inputs of a run, and reads those that it has not read before."""

import os
import re
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from kpipe.core.errors import KpipeError
from kpipe.core.findings import Finding, finding
from kpipe.core.progress import Reporter, silent
from kpipe.core.text import as_utf8
from kpipe.engine import workers
from kpipe.facts import cache
from kpipe.sources import reading, registry
from kpipe.store import folder
from kpipe.store.manifest import InputEntry
from kpipe.store.run import Run

_RECORDINGS = (
    "*.nsys-rep",
    "*.qdstrm",
    "*.sqlite",
    "*.ncu-rep",
    "*.ncu-repz",
    "counters.csv",
    "power*.csv",
    "benchmarks*.jsonl",
    "replay-*.jsonl",
    "program-*.jsonl",
    "samples-*.jsonl",
    "trials.json",
    "*.pt.trace.json",
)
# What is made from each kind of file.
_READ_IN_ITS_PLACE = {".qdstrm": ".nsys-rep", ".nsys-rep": ".sqlite", ".ncu-rep": ".csv", ".ncu-repz": ".csv"}
_TRACES = (
    "*.json",
    "*.json.gz",
    "*.nsys-rep",
    "*.qdrep",
    "plugins/profile/*/*.trace.json.gz",
)  # the last is where JAX writes
_THREADS = 4  # reading mostly waits for nsys, ncu and SQLite
_MOST_IN_THREADS = 16  # more inputs than this are worth the second that it takes to start processes


@dataclass(frozen=True)
class Resources:
    """How the work is done, which has no bearing on its result."""

    jobs: int | None = None
    memory_limit: str | None = None
    scheduler: str | None = None
    on_stage: Reporter = silent
    is_postscript: bool = (
        False  # whether only the hook's logs and the capture's findings are new since the last analysis
    )
    on_built: Callable[[Run], object] = lambda run: None  # it gets the run before any other analysis can change it


@dataclass
class Collected:
    """The inputs of an analysis."""

    files: list[Path]
    gone: list[InputEntry]  # earlier inputs of which only the facts are left
    all_recorded: bool  # whether all files are those of a capture


def _recordings(run: Path) -> list[Path]:
    """Return what a capture left in raw/, even one that was cut short before it could list that."""
    raw = run / "raw"
    found = [path for pattern in _RECORDINGS for path in sorted(raw.glob(pattern))]
    # The demo's are all compressed. Beside a capture's own files, a compressed one is more likely a user's copy.
    found = found or [path for pattern in _RECORDINGS for path in sorted(raw.glob(f"{pattern}.gz"))]
    replaced = [path for path in found if path.suffix in _READ_IN_ITS_PLACE]
    replaced = [path for path in replaced if path.with_suffix(_READ_IN_ITS_PLACE[path.suffix]) in found]
    return [path for path in found if path not in replaced]


def traces_in(path: Path) -> list[Path]:
    """Return the traces in a folder that is no run, such as the one in which a job's ranks each left theirs.

    A Parquet export is one trace, whether its folder or any of its files is named.
    """
    export = registry.parquet_export(path)
    if export:
        return [export]
    if not path.is_dir() or folder.is_run(path) or (path / "facts").exists() or (path / "raw").exists():
        return []
    return sorted(file for pattern in _TRACES for file in path.glob(pattern) if file.is_file())


def collect(
    run: Path, files: Sequence[Path], source: Path | None, earlier: Sequence[InputEntry], findings: list[Finding]
) -> Collected:
    """Add the recordings and the `earlier` inputs of the run `source` to the files that the user named.

    Where an earlier input now holds something else, the run keeps what it had read, unless the user named it again.
    """
    recorded = _recordings(source) if source else []
    still_there, gone, named = [], [], {file.resolve() for file in files}
    for entry in earlier:
        path = Path(os.path.normpath((source or run).resolve() / entry["path"]))
        if path.is_file() and (path in named or cache.is_kept(path, entry)):
            still_there.append(path)
        else:
            if path.is_file():
                findings.append(finding("input_changed", input=as_utf8(path.name)))
                recorded = [each for each in recorded if each.resolve() != path]
            gone.append(InputEntry(**{**entry, "path": cache.relative_path(path, run)}))
    distinct = {path.resolve(): path for path in [*recorded, *still_there, *files]}
    all_recorded = bool(recorded) and distinct.keys() == {path.resolve() for path in recorded}
    return Collected(list(distinct.values()), gone, all_recorded)


def copy_facts(source: Path, entries: Sequence[InputEntry], staging: Path) -> None:
    """Copy what one run has read into the staging folder of another."""
    for entry in entries:
        stored = source / "facts" / Path(entry["facts"]).name
        if stored.exists():
            shutil.copytree(stored, staging / "facts" / stored.name, dirs_exist_ok=True)


def read(
    tasks: Sequence[reading.Task],
    resources: Resources,
    cluster: workers.Cluster | None,
    lenient: bool,
    findings: list[Finding],
) -> list[InputEntry]:
    """Read the files. One that cannot be read is an error, or only a finding if `lenient` or among many traces."""
    jobs = resources.jobs or workers.default_jobs()
    here = (
        workers.Processes(jobs)
        if jobs > 1 and len(tasks) > _MOST_IN_THREADS
        else workers.Threads(resources.jobs or _THREADS)
    )
    if cluster:
        tasks = [replace(task, path=task.path.absolute()) for task in tasks]
    results: list[InputEntry | KpipeError] = []
    resources.on_stage("waiting for the cluster's workers" if cluster else "reading the inputs")
    for result in (cluster or here).map(reading.attempt, tasks):
        if isinstance(result, workers.Lost):
            result = KpipeError(f"{tasks[len(results)].path}: every worker that tried to read it died")
        results.append(result)
        resources.on_stage(f"reading the inputs ({len(results)} of {len(tasks)} done)")
    entries = [result for result in results if not isinstance(result, KpipeError)]
    errors = [result for result in results if isinstance(result, KpipeError)]
    # One bad report among a job's many must not lose the rest. Among a few files, it is a mistake to point out.
    is_job = sum(entry["kind"] == "trace" for entry in entries) > 1
    if errors and not (lenient or is_job):
        raise errors[0]
    findings += [finding("unreadable_input", error=str(error)) for error in errors]
    return entries


def in_order(
    read_now: Sequence[InputEntry], gone: Sequence[InputEntry], earlier: Sequence[InputEntry]
) -> list[InputEntry]:
    """Order the inputs as they were before, and new ones by name, with rank2 before rank10.

    An input that is gone is dropped if a file with its content has been named again, as after a move.
    """
    contents = {entry["sha256"] for entry in read_now}
    places = {entry["path"]: number for number, entry in enumerate(earlier)}

    def key(entry: InputEntry) -> tuple[int, list[str]]:
        parts = re.split(r"(\d+)", entry["path"])
        return places.get(entry["path"], len(places)), [part.zfill(20) if part.isdigit() else part for part in parts]

    return sorted([*(entry for entry in gone if entry["sha256"] not in contents), *read_now], key=key)
