"""The recording that comes with kpipe, for `kpipe demo`."""

from importlib.resources import files
from pathlib import Path

from kpipe.store import folder, manifest


def recording() -> Path:
    """Return its folder, which is a run of `kpipe tune` with no tables yet."""
    return Path(str(files("kpipe.recording") / "tuned"))


def _is_free(run: Path) -> bool:
    if not folder.is_run(run):
        return not run.exists()
    return manifest.are_of_one_capture(folder.read_manifest(run), folder.read_manifest(recording()))


def default_output() -> Path:
    """Return reports/example, with a number if that holds anything else."""
    return next(filter(_is_free, folder.default_names("example")))
