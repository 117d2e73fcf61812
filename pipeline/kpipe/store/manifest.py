"""The manifest of a run, run.json. In Python it is a plain dictionary with these keys."""

import json
import os
import time
from pathlib import Path
from typing import TypedDict

from kpipe.core.errors import KpipeError
from kpipe.core.findings import Finding, Severity
from kpipe.core.options import StoredOptions
from kpipe.version import VERSION

FORMAT = 1
FILE_NAME = "run.json"


class InputEntry(TypedDict):
    """One file that the run was made from."""

    path: str  # relative to the run
    size: int
    modified_ns: int
    sha256: str
    kind: str
    tool_version: str | None
    facts: str  # its folder in facts/


class _PassOfOneProcess(TypedDict):
    tool: str
    command: list[str]
    seconds: float
    exit_status: int | None
    stopped_by: str | None


class PassEntry(_PassOfOneProcess, total=False):
    """One run of the workload under a profiler. Under a job launcher it also has a rank and a host."""

    rank: int
    host: str


class FindingEntry(TypedDict):
    """A finding of the capture itself, which no later analysis could make again."""

    code: str
    severity: Severity
    message: str
    remedy: str
    gpu: int | None
    at_stake_ns: int | None


class CaseEntry(TypedDict):
    """One case of an operator sweep."""

    operator: str
    dtype: str
    shape: dict[str, object]


class SweepEntry(TypedDict):
    """What `kpipe bench` was asked for, kept for --resume."""

    cases: list[CaseEntry]
    power_limits: list[float]
    power_seconds: float | None


class _EveryManifest(TypedDict):
    format: int
    kpipe: str  # the release that last analysed the run
    created: str
    status: str  # recording, partial or complete
    command: list[str] | None
    options: StoredOptions
    tools: dict[str, str]  # versions by name
    inputs: list[InputEntry]
    passes: list[PassEntry]
    findings: list[FindingEntry]


class Manifest(_EveryManifest, total=False):
    """The contents of run.json."""

    tables: list[str]
    table_bytes: dict[str, int]  # the size of each one's file, which shows if it was written over
    seconds: dict[str, float]  # how long each stage of the last analysis took
    exit_status: int  # of a capture
    sweep: SweepEntry


def new() -> Manifest:
    """Return the manifest of a run that has nothing in it yet."""
    return Manifest(
        format=FORMAT,
        kpipe=VERSION,
        created=time.strftime("%Y-%m-%dT%H:%M:%S+00:00", time.gmtime()),
        status="complete",
        command=None,
        options={},
        tools={},
        inputs=[],
        passes=[],
        findings=[],
    )


def are_of_one_capture(one: Manifest, other: Manifest) -> bool:
    """Say whether two runs come from the same recording of a command."""
    return bool(one["passes"]) and (one["created"], one["passes"]) == (other["created"], other["passes"])


def finding_entry(found: Finding) -> FindingEntry:
    """Convert a finding to the form that the manifest keeps."""
    return FindingEntry(
        code=found.code,
        severity=found.severity,
        message=found.message,
        remedy=found.remedy,
        gpu=found.gpu,
        at_stake_ns=found.at_stake_ns,
    )


def how_to_rebuild(run: Path) -> str:
    """Return the advice for a run whose manifest is lost."""
    inputs = f"the reports and logs in {run / 'raw'}" if (run / "raw").is_dir() else "its inputs"
    return f"Restore it, or analyse {inputs} into another folder. The files in {run / 'tables'} are plain Parquet."


def load(run: Path) -> Manifest:
    """Read a run's manifest. A format newer than this release knows is refused."""
    manifest: Manifest = json.loads((run / FILE_NAME).read_bytes())
    if not isinstance(manifest["format"], int) or manifest["format"] > FORMAT:
        raise KpipeError(
            f"{run} has format {manifest['format']}, from kpipe {manifest['kpipe']}. Upgrade kpipe to open it."
        )
    import msgspec  # the far end of a remote capture lacks it, and reads no run

    try:
        msgspec.convert(manifest, Manifest)
    except msgspec.ValidationError as error:
        raise KpipeError(f"{run / FILE_NAME} is damaged: {error}. {how_to_rebuild(run)}") from error
    return manifest


def write(folder: Path, manifest: Manifest) -> None:
    """Write a manifest into a folder, in one rename so that no reader sees half of it."""
    draft = folder / f".{FILE_NAME}.{os.getpid()}"
    try:
        draft.write_text(json.dumps(manifest, indent=1) + "\n")
        draft.replace(folder / FILE_NAME)
    finally:
        draft.unlink(missing_ok=True)
