"""A stored run, as Python programs see it."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from kpipe.core.paths import StrPath
from kpipe.store.opened import OpenedRun

if TYPE_CHECKING:
    import polars


class Run(OpenedRun):
    """A run folder. `path` is where it is, and `manifest` holds the contents of its run.json."""

    # The methods import DuckDB and polars when they are called, so that `import kpipe` stays light.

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
