"""A run folder that has been opened: where it is, and its manifest. That is all that a query needs of it."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from kpipe.core.paths import StrPath
from kpipe.core.text import as_utf8
from kpipe.store import folder
from kpipe.store.manifest import Manifest


class OpenedRun:
    """A run's folder and manifest. `Run` adds the methods that query it."""

    def __init__(self, path: StrPath) -> None:
        self.path = Path(path)
        self.folder = self.path.absolute()  # stays right if the program changes its working folder
        self.manifest: Manifest = folder.read_manifest(self.path)

    def refresh(self) -> None:
        """Read the manifest again, since another analysis may have replaced the tables."""
        self.manifest = folder.read_manifest(Path(self))

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    def __fspath__(self) -> str:
        return str(self.path if self.path.absolute() == self.folder else self.folder)

    @property
    def name(self) -> str:
        """The name of the run's folder."""
        return as_utf8(self.folder.resolve().name)


def distinct_names(runs: Sequence[OpenedRun]) -> list[str]:
    """Return the runs' folder names, or their paths as given where several have the same name."""
    uses = Counter(run.name for run in runs)
    return [run.name if uses[run.name] == 1 else as_utf8(str(run.path)) for run in runs]
