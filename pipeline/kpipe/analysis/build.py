"""Builds a run from files: reads them, runs the graph, and commits the tables."""

import os
import time
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from importlib import import_module
from pathlib import Path

import duckdb
import msgspec

from kpipe.analysis import arguments, run_inputs
from kpipe.analysis.run_inputs import Resources
from kpipe.core import database
from kpipe.core.errors import Interrupted, KpipeError
from kpipe.core.findings import Finding
from kpipe.core.options import Options, StoredOptions
from kpipe.engine import workers
from kpipe.facts import cache
from kpipe.sources import reading
from kpipe.store import catalogue, folder, manifest
from kpipe.store.manifest import InputEntry, Manifest
from kpipe.store.run import Run
from kpipe.version import VERSION


def _starting_manifest(run: Path, current: Manifest | None, source: Path | None) -> Manifest:
    """Return the manifest to build on: that of the run `source`, or else a new one."""
    if source and source.samefile(run):
        earlier = current
    else:
        earlier = folder.read_manifest(source) if source else None
        is_copy = current and earlier and manifest.are_of_one_capture(current, earlier) and not (run / "raw").exists()
        if current and current["command"] and not is_copy:
            raise KpipeError(
                f"{run} holds a capture. Add files with `kpipe analyze {run} FILE…`, or choose another folder."
            )
    started = manifest.new()
    if earlier:
        started.update(earlier)
    started["format"], started["kpipe"] = manifest.FORMAT, VERSION
    if started["status"] == "recording":  # the capture was killed, or its analysis was
        has_ended_well = started["passes"] and not started.get("exit_status") and "tables" not in started
        started["status"] = "complete" if has_ended_well else "partial"
    return started


def _check_nothing_is_lost(run: Path, replaced: Sequence[InputEntry], inputs: Sequence[InputEntry]) -> None:
    """Refuse to write over a run that holds the only copy of an input. Naming a file again is asking to replace it."""
    kept = {entry[key] for entry in inputs for key in ("sha256", "path")}
    for entry in replaced:
        path = Path(os.path.normpath(run.resolve() / entry["path"]))
        if kept.isdisjoint([entry["sha256"], entry["path"]]) and not (path.is_file() and cache.is_kept(path, entry)):
            raise KpipeError(
                f"{run} holds the only copy of {path}, which is gone or has changed, so it is left alone. "
                "Choose another folder with -o, or delete this one."
            )


def _reading_tasks(
    files: Sequence[Path], known: Sequence[InputEntry], run: Path, staging: Path, options: Options, resources: Resources
) -> list[reading.Task]:
    """Each task gets the known inputs that are its file, or else those of its size, which it may be after a move."""
    by_path, by_size = defaultdict(list), defaultdict(list)
    for entry in known:
        by_path[entry["path"]].append(entry)
        by_size[entry["size"]].append(entry)
    tasks = []
    for path in files:
        alike = by_path[cache.relative_path(path, run)] or by_size[path.stat().st_size]
        tasks.append(reading.Task(path, alike, run.absolute(), staging.absolute(), options, resources.memory_limit))
    return tasks


def build(
    run: Path, files: Sequence[Path], changes: StoredOptions, resources: Resources, source: Path | None = None
) -> Run:
    """Make or remake the run from `files`, and from the inputs and options of the run `source`."""
    with (
        folder.rebuilding(run, then=lambda: resources.on_built(Run(run))) as (staging, current),
        workers.connected(resources.scheduler, staging.absolute()) if resources.scheduler else nullcontext() as cluster,
    ):
        built = _starting_manifest(run, current, source)
        findings = [msgspec.convert(entry, Finding) for entry in built["findings"]]
        options = arguments.resolve(built["options"], changes)

        began = time.perf_counter()
        collected = run_inputs.collect(run, files, source, built["inputs"], findings)
        if source and not source.samefile(run):
            run_inputs.copy_facts(source, collected.gone, staging)
        tasks = _reading_tasks(collected.files, current["inputs"] if current else [], run, staging, options, resources)
        with ThreadPoolExecutor(1) as pool:
            pool.submit(import_module, "kpipe.analysis.repricing")  # reading mostly waits for nsys, ncu and SQLite
            entries = run_inputs.read(tasks, resources, cluster, collected.all_recorded, findings)
        built["inputs"] = run_inputs.in_order(entries, collected.gone, built["inputs"])
        _check_nothing_is_lost(run, current["inputs"] if current else [], built["inputs"])
        inputs = cache.load(built["inputs"], collected.gone, run, staging, findings)
        reading_s = time.perf_counter() - began

        from kpipe.analysis import repricing, running

        is_again = source and source.samefile(run) and not files
        if (
            current
            and is_again
            and (resources.is_postscript or repricing.is_enough(run, current, built["inputs"], options))
        ):
            added = findings if resources.is_postscript else []
            task = running.Task(staging / "tables", options, resources.memory_limit, inputs, added)
            seconds = repricing.rebuild(run, task)
            gpus = repricing.gpus_of(run)
        else:
            whole = running.Task(staging.absolute() / "scratch", options, resources.memory_limit, inputs, findings)
            seconds, gpus = running.build_tables(whole, staging / "tables", resources, cluster)
            built["table_bytes"] = {}
        built["seconds"] = {name: round(each, 3) for name, each in ({"reading": reading_s} | seconds).items()}
        built["options"] = built["options"] | arguments.to_keep(options, gpus)
        built["tables"] = list(catalogue.tables())
        built["table_bytes"] |= {path.stem: path.stat().st_size for path in sorted((staging / "tables").iterdir())}
        manifest.write(staging, built)
    return Run(run)


def _default_output(files: Sequence[Path]) -> Path:
    """Return a folder named after the first trace, with a number if that holds the run of other files."""
    first = min(files, key=lambda path: ".nsys-rep" not in path.name and ".sqlite" not in path.name)

    def is_free(run: Path) -> bool:
        if not folder.is_run(run):
            return not run.exists()
        earlier = folder.read_manifest(run)
        given = {cache.relative_path(path, run) for path in files}
        are_given = all(entry["path"] in given for entry in earlier["inputs"])
        return (
            not earlier["command"]
            and are_given
            and all(cache.is_kept(run / each["path"], each) for each in earlier["inputs"])
        )

    return next(filter(is_free, folder.default_names(Path(first.name.removesuffix(".gz")).stem)))


def analyze_files(inputs: Sequence[Path], output: Path | None, changes: StoredOptions, resources: Resources) -> Run:
    """Analyse files, a run again, or a run together with more files."""
    given = [path for each in inputs for path in run_inputs.traces_in(each) or [each]]
    runs, files = [path for path in given if path.is_dir()], [path for path in given if not path.is_dir()]
    if not inputs or len(runs) > 1:
        raise KpipeError("give the files to analyse, or one run folder with or without more files")
    for path in files:
        reading.check_readable(path)
    source = runs[0] if runs else None
    if source:
        folder.read_manifest(source)
    try:
        return build(output or source or _default_output(files), files, changes, resources, source)
    except duckdb.OutOfMemoryException as error:
        raise KpipeError("the analysis ran out of memory or of room to spill: raise --memory-limit") from error
    except Interrupted as error:
        raise KpipeError(str(error)) from error
    except (OSError, duckdb.IOException) as error:
        raise KpipeError(f"the run could not be written: {database.write_failure(error)}") from error
