"""A stored run, as Python programs see it."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from kpipe.core.paths import StrPath
from kpipe.core.text import as_utf8
from kpipe.store import folder
from kpipe.store.manifest import Manifest

if TYPE_CHECKING:
    import polars


class Run:
    """A run folder. `path` is where it is, and `manifest` holds the contents of its run.json."""

    # The methods import DuckDB and polars when they are called, so that `import kpipe` stays light.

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

    @property
    def tables(self) -> list[str]:
        """The names of the tables."""
        from kpipe.store import catalogue

        return list(catalogue.tables())

    def sql(self, query: str, parameters: Sequence[object] | Mapping[str, object] = ()) -> "polars.DataFrame":
        """Run DuckDB SQL over the tables, and return a polars frame. `parameters` fill the query's ? or $name marks."""
        from kpipe.store import frames

        return frames.query(self, query, parameters)

    def table(self, name: str) -> "polars.DataFrame":
        """Return one whole table as a polars frame."""
        from kpipe.store import catalogue

        return self.sql(f"FROM {catalogue.table(name).name}")


def as_run(run: Run | StrPath) -> Run:
    """Open a run that may have been given by its path."""
    return run if isinstance(run, Run) else Run(run)


def distinct_names(runs: Sequence[Run]) -> list[str]:
    """Return the runs' folder names, or their paths as given where several have the same name."""
    uses = Counter(run.name for run in runs)
    return [run.name if uses[run.name] == 1 else as_utf8(str(run.path)) for run in runs]
