"""A run's folder, and how it changes in one step.

New tables and their manifest are built in a hidden folder. Renaming that to `.commit` is the moment they take
effect; moving them into place follows, and whoever finds a `.commit` finishes that first.
"""

import json
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from kpipe.core.errors import KpipeError
from kpipe.core.text import as_utf8
from kpipe.store import manifest
from kpipe.store.manifest import FILE_NAME as MANIFEST
from kpipe.store.manifest import Manifest

PAGE = "report.html"
DEFAULT_PARENT = Path("reports")
_FACTS_NAME = re.compile("[0-9a-f]{16}")
_COMMIT = ".commit"
_STAGING = ".staging-"
_LOCK = ".lock"


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Hold the folder's lock for the block. The system frees it if the process is killed."""
    import filelock  # only writers need it, and the far end of a remote capture lacks it

    lock = filelock.FileLock(folder / _LOCK)
    with suppress(OSError):  # some network file systems have no locks
        lock.acquire()
    try:
        yield
    finally:
        if isinstance(lock, filelock.UnixFileLock):  # the other kinds remove their file themselves
            (folder / _LOCK).unlink(missing_ok=True)
        lock.release()


def _finish_commit(run: Path) -> None:
    """Move a committed analysis into place. This can be cut short at any point and done again."""
    commit = run / _COMMIT
    if not commit.exists():
        return
    if (commit / "facts").exists():
        (run / "facts").mkdir(exist_ok=True)
        for facts in (commit / "facts").iterdir():
            shutil.rmtree(run / "facts" / facts.name, ignore_errors=True)  # it was damaged, or holds the same
            facts.rename(run / "facts" / facts.name)
    if (commit / "tables").exists():
        (run / PAGE).unlink(missing_ok=True)  # it shows the old tables
        if (run / "tables").exists():
            (run / "tables").rename(commit / "replaced")
        (commit / "tables").rename(run / "tables")
    for path in (commit / "replaced").glob("*"):
        if not (run / "tables" / path.name).exists():  # it is no table, so the user put it there
            path.rename(run / "tables" / path.name)
    if (commit / MANIFEST).exists():
        (commit / MANIFEST).replace(run / MANIFEST)
    shutil.rmtree(commit)


def is_run(path: Path) -> bool:
    """Say whether a folder is a run. A run.json of some other program does not make it one."""
    for candidate in path / _COMMIT / MANIFEST, path / MANIFEST:
        with suppress(OSError, ValueError, TypeError):
            return {"format", "kpipe", "inputs"} <= set(json.loads(candidate.read_bytes()))
    return False


def read_manifest(run: Path) -> Manifest:
    """Return a run's manifest, after finishing any commit that a kill cut short."""
    if not run.is_dir():
        hint = f"`kpipe analyze {run}` makes one from a file." if run.exists() else "There is no such folder."
        raise KpipeError(f"{run} is not a run. {hint}")
    if not is_run(run):
        cause = "is damaged, or not kpipe's" if (run / MANIFEST).exists() else "is missing"
        advice = manifest.how_to_rebuild(run) if (run / "facts").is_dir() else "To analyse files, name them."
        raise KpipeError(f"{run} is not a run: {run / MANIFEST} {cause}. {advice}")
    if (run / _COMMIT).exists():
        with _locked(run):
            _finish_commit(run)
    return manifest.load(run)


def check_output(run: Path) -> None:
    """Refuse to write to a path unless it is a run, an empty folder or nothing at all."""
    is_empty = run.is_dir() and all(entry.name.startswith((_STAGING, _COMMIT, _LOCK)) for entry in run.iterdir())
    if run.exists() and not is_empty and not is_run(run):
        raise KpipeError(f"{run} exists and is not a run, so it is left alone. Choose another folder with -o.")
    check_outside_runs(run)


def run_storing(path: Path) -> Path | None:
    """Return the run whose stored data a path is part of, if any."""
    for each in path.resolve(), *path.resolve().parents:
        if each.name in ("raw", "tables", "facts", MANIFEST) and is_run(each.parent):
            return each.parent
    return None


def check_outside_runs(path: Path) -> None:
    """Refuse to write to a path that is part of a run's stored data."""
    if run := run_storing(path):
        raise KpipeError(f"{path} is part of the run {run}. Choose another path with -o.")


def default_names(stem: str) -> Iterator[Path]:
    """Yield reports/STEM, reports/STEM-2, and so on."""
    name = re.sub(r"[^\w.+-]+", "_", as_utf8(stem)).strip("._-")[:80] or "run"
    yield DEFAULT_PARENT / name
    for number in range(2, 10**6):
        yield DEFAULT_PARENT / f"{name}-{number}"


@contextmanager
def _created(run: Path) -> Iterator[None]:
    """Make a folder and its parents. If the block fails, remove those that are new and still empty."""
    created = [path for path in (run, *run.parents) if not path.exists()]
    run.mkdir(parents=True, exist_ok=True)
    try:
        yield
    except BaseException:
        with suppress(OSError):
            for path in created:
                path.rmdir()
        raise


@contextmanager
def rebuilding(run: Path, then: Callable[[], object] = lambda: None) -> Iterator[tuple[Path, Manifest | None]]:
    """Yield a folder in which to build `tables`, `facts` and the manifest, and the run's manifest so far.

    They replace the run's if the block ends without an error. Others who want to do the same wait their turn,
    which comes after `then` has been called.
    """
    check_output(run)
    with _created(run), _locked(run):
        _finish_commit(run)
        for abandoned in run.glob(f"{_STAGING}*"):
            shutil.rmtree(abandoned, ignore_errors=True)
        staging = Path(tempfile.mkdtemp(prefix=_STAGING, dir=run))
        try:
            (staging / "tables").mkdir()
            (staging / "facts").mkdir()
            yield staging, manifest.load(run) if is_run(run) else None
            staging.rename(run / _COMMIT)
        except BaseException:
            shutil.rmtree(staging, ignore_errors=True)
            raise
        _finish_commit(run)
        used = {entry["facts"] for entry in manifest.load(run)["inputs"]}
        for facts in (run / "facts").iterdir():
            if facts.name not in used and _FACTS_NAME.fullmatch(facts.name):
                shutil.rmtree(facts, ignore_errors=True)
        then()
