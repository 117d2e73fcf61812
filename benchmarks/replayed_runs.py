"""Analyses a run that `kpipe capture` recorded with only some of its raw files."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import kpipe

REPLAY, SHAPES, COUNTERS = "replay-*", "operators-*", "*.ncu-rep"


def has(folder: Path, pattern: str) -> bool:
    """Say whether a run has such a raw file."""
    return any((folder / "raw").glob(pattern))


@contextmanager
def analysed(folder: Path, *patterns: str) -> Iterator[kpipe.Run]:
    """Yield the analysis of a run's trace and power log, with those of its other raw files that match."""
    files = [file for pattern in ("trace.*", "power.csv", *patterns) for file in (folder / "raw").glob(pattern)]
    with tempfile.TemporaryDirectory() as scratch:
        yield kpipe.analyze(files, output=f"{scratch}/run", report=False)
