"""A run's folder and its manifest, run.json.

New tables and their manifest are built in a hidden folder. Renaming that to `.commit` is the moment they take
effect; moving them into place follows, and whoever finds a `.commit` finishes that first.
"""

import fcntl
import json
import os
import re
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from kpipe.errors import KpipeError
from kpipe.version import VERSION

FORMAT = 1
MANIFEST = "run.json"
PAGE = "report.html"
DEFAULT_PARENT = Path("reports")
_COMMIT = ".commit"
_STAGING = ".staging-"

Manifest = dict[str, Any]


def new_manifest() -> Manifest:
    return {
        "format": FORMAT,
        "kpipe": VERSION,
        "created": time.strftime("%Y-%m-%dT%H:%M:%S+00:00", time.gmtime()),
        "status": "complete",
        "command": None,
        "options": {},
        "tools": {},
        "inputs": [],
        "passes": [],
        "findings": [],
    }


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with suppress(OSError):  # some network file systems have no locks
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _finish_commit(run: Path) -> None:
    commit = run / _COMMIT
    if not commit.exists():
        return
    if (commit / "facts").exists():
        (run / "facts").mkdir(exist_ok=True)
        for facts in (commit / "facts").iterdir():
            if not (run / "facts" / facts.name).exists():
                facts.rename(run / "facts" / facts.name)
    if (commit / "tables").exists():
        (run / PAGE).unlink(missing_ok=True)  # it shows the old tables
        if (run / "tables").exists():
            (run / "tables").rename(commit / "replaced")
        (commit / "tables").rename(run / "tables")
    if (commit / MANIFEST).exists():
        (commit / MANIFEST).replace(run / MANIFEST)
    shutil.rmtree(commit)


def is_run(path: Path) -> bool:
    """A run.json of some other program does not make a run."""
    for candidate in path / _COMMIT / MANIFEST, path / MANIFEST:
        with suppress(OSError, ValueError, TypeError):
            return {"format", "kpipe", "inputs"} <= set(json.loads(candidate.read_bytes()))
    return False


def read_manifest(run: Path) -> Manifest:
    if not run.is_dir():
        hint = f"`kpipe analyze {run}` makes one from a file." if run.exists() else "There is no such folder."
        raise KpipeError(f"{run} is not a run. {hint}")
    if not is_run(run):
        cause = "is damaged, or not kpipe's" if (run / MANIFEST).exists() else "is missing"
        raise KpipeError(f"{run} is not a run: its {MANIFEST} {cause}")
    if (run / _COMMIT).exists():
        with _locked(run):
            _finish_commit(run)
    return _load(run)


def _load(run: Path) -> Manifest:
    manifest: Manifest = json.loads((run / MANIFEST).read_bytes())
    if not isinstance(manifest["format"], int) or manifest["format"] > FORMAT:
        raise KpipeError(
            f"{run} has format {manifest['format']}, from kpipe {manifest['kpipe']}. Upgrade kpipe to open it."
        )
    return manifest


def write_manifest(folder: Path, manifest: Manifest) -> None:
    draft = folder / f".{MANIFEST}.{os.getpid()}"
    try:
        draft.write_text(json.dumps(manifest, indent=1) + "\n")
        draft.replace(folder / MANIFEST)
    finally:
        draft.unlink(missing_ok=True)


def check_output(run: Path) -> None:
    """Only a run, an empty folder or nothing at all may be written over."""
    is_empty = run.is_dir() and all(entry.name.startswith((_STAGING, _COMMIT)) for entry in run.iterdir())
    if run.exists() and not is_empty and not is_run(run):
        raise KpipeError(f"{run} exists and is not a run, so it is left alone. Choose another folder with -o.")
    check_outside_runs(run)


def check_outside_runs(path: Path) -> None:
    for each in path.resolve(), *path.resolve().parents:
        if each.name in ("raw", "tables", "facts", MANIFEST) and is_run(each.parent):
            raise KpipeError(f"{path} is part of the run {each.parent}. Choose another path with -o.")


def default_names(stem: str) -> Iterator[Path]:
    """reports/STEM, reports/STEM-2, and so on."""
    name = re.sub(r"[^\w.+-]+", "_", stem.encode(errors="replace").decode()).strip("._-")[:80] or "run"
    yield DEFAULT_PARENT / name
    for number in range(2, 10**6):
        yield DEFAULT_PARENT / f"{name}-{number}"


@contextmanager
def rebuilding(run: Path) -> Iterator[tuple[Path, Manifest | None]]:
    """A folder in which to build `tables`, `facts` and the manifest, and the run's manifest so far.

    They replace the run's if the block ends without an error. Others who want to do the same wait their turn.
    """
    check_output(run)
    created = [path for path in (run, *run.parents) if not path.exists()]
    run.mkdir(parents=True, exist_ok=True)
    with _locked(run):
        _finish_commit(run)
        for abandoned in run.glob(f"{_STAGING}*"):
            shutil.rmtree(abandoned, ignore_errors=True)
        staging = Path(tempfile.mkdtemp(prefix=_STAGING, dir=run))
        try:
            (staging / "tables").mkdir()
            (staging / "facts").mkdir()
            yield staging, _load(run) if is_run(run) else None
            staging.rename(run / _COMMIT)
        except BaseException:
            shutil.rmtree(staging, ignore_errors=True)
            with suppress(OSError):
                for path in created:
                    path.rmdir()
            raise
        _finish_commit(run)
        used = {entry.get("facts") for entry in _load(run)["inputs"]}
        for facts in (run / "facts").iterdir():
            if facts.name not in used:
                shutil.rmtree(facts, ignore_errors=True)
