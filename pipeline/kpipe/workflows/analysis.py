"""`kpipe.analyze`: files in, a run out."""

import math
import os
import shutil
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import duckdb

from kpipe import database, dtypes, units
from kpipe.errors import Finding, KpipeError
from kpipe.folders import StrPath, config_folder
from kpipe.models import ceilings, labels
from kpipe.models.workspace import Workspace
from kpipe.options import Options
from kpipe.readers import numbers
from kpipe.store import calibrations, folder, graph, schema
from kpipe.store.run import Run
from kpipe.version import VERSION
from kpipe.views import progress
from kpipe.workflows import ingest, sharing

_RECORDINGS = ("*.nsys-rep", "*.qdstrm", "*.sqlite", "*.ncu-rep", "counters.csv", "power*.csv", "benchmarks*.jsonl")
_MADE_FROM = {".qdstrm": [".nsys-rep"], ".nsys-rep": [".sqlite"], ".ncu-rep": [".csv"]}  # and read in their place


@dataclass(frozen=True)
class Resources:
    """How the work is done, which has no bearing on its result."""

    jobs: int | None = None
    memory_limit: str | None = None
    scheduler: str | None = None
    on_stage: Callable[[str], None] = field(default=lambda _: None)


def listed(values: str | Iterable[Any] | None, separator: str | None = None) -> list[str]:
    texts = [values] if isinstance(values, str) else [str(value) for value in values or ()]
    return [part.strip() for text in texts for part in text.split(separator)] if separator else texts


def option_changes(
    *,
    ranges: str | Sequence[str] | None = None,
    start: float | str | None = None,
    end: float | str | None = None,
    gpus: str | Sequence[str | int] | None = None,
    dtype: object = None,
    causal: bool | None = None,
    peaks: StrPath | None = None,
    categories: StrPath | None = None,
    power_offset: float | None = None,
    power_interval: float | None = None,
    number_format: str | None = None,
) -> dict[str, Any]:
    """The fields of Options that the user gave, checked."""
    try:
        dtype = dtype and dtypes.canonical_dtype(dtype)
    except ValueError as error:
        raise KpipeError(f"--dtype: {error}") from error
    if number_format not in (None, *numbers.FORMATS):
        raise KpipeError(f"--number-format is the decimal mark, point or comma, not {number_format!r}")
    if power_interval is not None and not 1e-4 <= power_interval <= 3600:
        raise KpipeError("--power-interval is in seconds, from 0.0001 to 3600")
    if power_offset is not None and not (math.isfinite(power_offset) and abs(power_offset) < 2e9):
        raise KpipeError("--power-offset is in seconds, and out of range")
    for path in filter(None, [peaks, categories]):
        ingest.check_readable(Path(path))
    given = {
        "ranges": listed(ranges) or None,
        "start_ns": None if start is None else units.parse_time_ns(start, "--start"),
        "end_ns": None if end is None else units.parse_time_ns(end, "--end"),
        "gpus": listed(gpus, ",") or None,
        "dtype": dtype,
        "causal": causal,
        "peaks": peaks and calibrations.read_peaks(Path(peaks), ceilings.ROOFS),
        "categories": categories and labels.read_categories(Path(categories)),
        "power_offset_s": power_offset,
        "power_interval_s": power_interval,
        "number_format": number_format,
    }
    return {name: value for name, value in given.items() if value is not None}


def _recordings(run: Path) -> list[Path]:
    """What a capture left in raw/, also one that was cut short before it could say so."""
    found = [path for pattern in _RECORDINGS for path in sorted((run / "raw").glob(pattern))]
    return [
        path for path in found if not any(path.with_suffix(each) in found for each in _MADE_FROM.get(path.suffix, ()))
    ]


def _options(stored: dict[str, Any], changes: dict[str, Any]) -> Options:
    options = Options(**stored | changes)
    if None not in (options.start_ns, options.end_ns) and (options.start_ns or 0) >= (options.end_ns or 0):
        raise KpipeError("--start must be before --end")
    own_categories = config_folder() / "categories.toml"
    if not options.categories and own_categories.exists():
        options = replace(options, categories=labels.read_categories(own_categories))
    # The run's own copy comes first, so that it reads the same on a machine with another calibration.
    return replace(options, calibrations=options.calibrations + calibrations.saved())


def _read_inputs(
    tasks: list[ingest.Task], resources: Resources, lenient: bool, findings: list[Finding]
) -> list[ingest.Entry]:
    if resources.scheduler:
        from kpipe.workflows import cluster

        results = cluster.read_there(tasks, resources.scheduler, resources.on_stage)
    else:
        results = ingest.read_here(tasks, resources.jobs or min(4, os.cpu_count() or 1), resources.on_stage)
    entries = [result for result in results if not isinstance(result, KpipeError)]
    # One bad report among a job's many must not lose the rest. Among a few files, it is a mistake to point out.
    lenient |= sum(entry["kind"] == "trace" for entry in entries) > 1
    for error in results:
        if isinstance(error, KpipeError):
            if not lenient:
                raise error
            findings.append(Finding("unreadable_input", "error", str(error), "The tables were made without it."))
    return entries


def build(
    run: Path, files: list[Path], changes: dict[str, Any], resources: Resources, source: Path | None = None
) -> Run:
    """Make or remake the run from `files`, and from the inputs and options of the run `source`."""
    with folder.rebuilding(run) as (staging, current):
        earlier = current if source and source.samefile(run) else source and folder.read_manifest(source)
        if current and current["command"] and earlier is not current:
            raise KpipeError(
                f"{run} holds a capture. Add files with `kpipe analyze {run} FILE…`, or choose another folder."
            )
        manifest: folder.Manifest = folder.new_manifest()
        manifest |= (earlier or {}) | {"format": folder.FORMAT, "kpipe": VERSION}
        options = _options(manifest["options"], changes)
        known = (current or {}).get("inputs", [])
        findings = [Finding(**finding) for finding in manifest["findings"]]
        gone, recorded = [], _recordings(source) if source else []
        for entry in manifest["inputs"] if source else ():
            assert source
            path = Path(os.path.normpath(source.resolve() / entry["path"]))
            if path.is_file():
                files = [path, *files]
            else:
                gone.append(entry | {"path": ingest.relative(path, run)})
            if not source.samefile(run) and (stored := source / "facts" / Path(entry["facts"]).name).exists():
                shutil.copytree(stored, staging / "facts" / stored.name, dirs_exist_ok=True)
        order = {entry["path"]: number for number, entry in enumerate(manifest["inputs"])}
        paths = list({path.resolve(): path for path in [*recorded, *files]}.values())
        tasks = [
            ingest.Task(path, known, run.absolute(), staging.absolute(), options, resources.memory_limit)
            for path in paths
        ]
        began = time.perf_counter()
        entries = gone + _read_inputs(tasks, resources, bool(recorded) and not set(paths) - set(recorded), findings)
        entries.sort(key=lambda entry: (order.get(entry["path"], len(order)), ingest.natural_order(entry["path"])))
        sources = ingest.load_facts(entries, run, staging, findings)
        manifest["seconds"] = {"reading": round(time.perf_counter() - began, 3)}

        (scratch := staging / "scratch").mkdir()
        with database.connect(scratch / "spill", resources.memory_limit) as connection:
            connection.execute("SET GLOBAL parquet_metadata_cache = true")
            space = Workspace.of(connection, sources, options, scratch)
            space.findings += findings
            manifest["seconds"] |= graph.build(space, staging / "tables", resources.on_stage)
            used = [ceilings.calibration_for(card, options.calibrations) for card in space.records("FROM _cards")]
        shutil.rmtree(scratch)
        options = replace(options, calibrations=[each for n, each in enumerate(used) if each and each not in used[:n]])
        manifest |= {"options": asdict(options), "inputs": entries, "tables": list(schema.tables())}
        if manifest["status"] == "recording":  # the capture was killed
            manifest["status"] = "partial"
        folder.write_manifest(staging, manifest)
    return Run(run)


def _default_output(files: list[Path]) -> Path:
    """A folder named after the first input, unless that holds the run of other files."""
    first = min(files, key=lambda path: ".nsys-rep" not in path.name and ".sqlite" not in path.name)
    stem = Path(first.name.removesuffix(".gz")).stem
    for run in folder.default_names(stem):
        if not run.exists():
            return run
        manifest = folder.read_manifest(run) if folder.is_run(run) else None
        given = {ingest.relative(path, run) for path in files}
        if manifest and not manifest["command"] and {entry["path"] for entry in manifest["inputs"]} <= given:
            return run
    raise AssertionError("the names never end")


def analyze_files(inputs: list[Path], output: Path | None, changes: dict[str, Any], resources: Resources) -> Run:
    runs, files = [path for path in inputs if path.is_dir()], [path for path in inputs if not path.is_dir()]
    if not inputs or len(runs) > 1:
        raise KpipeError("give the files to analyse, or one run folder with or without more files")
    for path in files:
        ingest.check_readable(path)
    for path in runs:
        if not folder.is_run(path):
            raise KpipeError(f"{path} is a folder but not a run. To analyse the files in it, name them.")
    source = runs[0] if runs else None
    try:
        return build(output or source or _default_output(files), files, changes, resources, source)
    except duckdb.OutOfMemoryException as error:
        raise KpipeError("the analysis ran out of memory or of room to spill: raise --memory-limit") from error
    except (OSError, duckdb.IOException) as error:
        raise KpipeError(f"the run could not be written: {database.write_failure(error)}") from error


def analyze(
    *inputs: StrPath | Iterable[StrPath],
    output: StrPath | None = None,
    ranges: str | Sequence[str] | None = None,
    start: float | str | None = None,
    end: float | str | None = None,
    gpus: str | Sequence[str | int] | None = None,
    uncut: bool = False,
    dtype: object = None,
    causal: bool | None = None,
    peaks: StrPath | None = None,
    categories: StrPath | None = None,
    power_offset: float | None = None,
    power_interval: float | None = None,
    number_format: str | None = None,
    report: bool = True,
    jobs: int | None = None,
    memory_limit: str | None = None,
    scheduler: str | None = None,
) -> Run:
    """Analyse any mix of traces, counter reports and power logs, or a run folder again.

    The arguments are the options of `kpipe analyze`. A run keeps its options, and those given here replace them.
    """
    paths = [Path(path) for each in inputs for path in ([each] if isinstance(each, str | os.PathLike) else each)]
    changes: dict[str, Any] = {"ranges": [], "start_ns": None, "end_ns": None, "gpus": []} if uncut else {}
    changes |= option_changes(
        ranges=ranges, start=start, end=end, gpus=gpus, dtype=dtype, causal=causal, peaks=peaks, categories=categories,
        power_offset=power_offset, power_interval=power_interval, number_format=number_format,
    )  # fmt: skip
    with progress.status() as on_stage:
        run = analyze_files(
            paths, Path(output) if output else None, changes, Resources(jobs, memory_limit, scheduler, on_stage)
        )
        if report:
            on_stage("writing the page")
            sharing.report(run)
    return run
