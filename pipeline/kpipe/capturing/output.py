"""Chooses a capture's folder, and checks it before the workload has cost any time."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from kpipe.capturing import multi_rank
from kpipe.capturing.settings import Settings
from kpipe.core.errors import KpipeError
from kpipe.launchers.ranks import Rank
from kpipe.store import folder

_LEAST_FREE_BYTES = 20 << 20


def path_of(settings: Settings, rank: Rank | None = None) -> Path:
    """Return the run's folder. All ranks of one job get the same, and each power limit gets its own."""
    limit = f"-{settings.power_limit_w:g}w" if settings.power_limit_w else ""
    if settings.output:
        return Path(str(Path(settings.output)) + limit)
    if rank:
        return next(folder.default_names(f"{settings.name}-{rank.job}"))
    return next(path for path in folder.default_names(settings.name + limit) if not path.exists())


def _taken(path: Path) -> str:
    return f"{path} already holds a capture, which is never written over. Choose another with -o."


def check(path: Path, rank: Rank | None = None) -> None:
    """Refuse a folder that holds something else, or that cannot be written."""
    if rank:
        multi_rank.check_output(path, rank)
    else:
        is_claimed = path.is_dir() and [entry.name for entry in path.iterdir()] == ["raw"]
        if not is_claimed:
            folder.check_output(path)
        if (path / "raw").exists():
            raise KpipeError(_taken(path))
    _check_writable(path)


def _check_writable(path: Path) -> None:
    existing = next(each for each in (path, *path.absolute().parents) if each.exists())
    if not existing.is_dir() or not os.access(existing, os.W_OK | os.X_OK):
        raise KpipeError(f"{path} cannot be written: {existing} is not a writable folder")
    if shutil.disk_usage(existing).free < _LEAST_FREE_BYTES:
        raise KpipeError(f"{path} cannot be written: its disk is full")


@contextmanager
def claimed(settings: Settings, rank: Rank | None) -> Iterator[Path]:
    """Create the run's folder and its raw/, so that no other capture takes them. If nothing is recorded, they go again.

    raw/ may tell of the user's machine and program, so only its owner can read it.
    """
    while True:
        path = path_of(settings, rank)
        is_default = not settings.output and not rank
        if is_default:
            _check_writable(path)
        else:
            check(path, rank)
        new = [each for each in (path / "raw", path, *path.parents) if not each.exists()]
        try:
            path.mkdir(parents=True, exist_ok=not is_default)
            (path / "raw").mkdir(mode=0o700, exist_ok=bool(rank))
            break
        except FileExistsError as error:
            if not is_default or not path.exists():
                raise KpipeError(_taken(path)) from error
    try:
        yield path
    except BaseException:
        with suppress(OSError):
            for each in new:
                each.rmdir()
        raise
