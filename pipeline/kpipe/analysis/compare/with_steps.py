"""Gives a run the steps that a comparison needs, without changing it."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from kpipe.core.options import StoredOptions
from kpipe.store import manifest
from kpipe.store.query import querying
from kpipe.store.run import Run


def _changes(run: Run, step: str | None) -> StoredOptions | None:
    """Return the options with which the run must be analysed again, or None if it will do as it is."""
    if not step:
        return None if "step_classes" in run.manifest.get("tables", ()) else {}
    with querying([run]) as connection:
        if connection.execute("FROM summary WHERE step_name = ?", [step]).fetchall():
            return None
        is_range = connection.execute("FROM phases WHERE ends_with('/' || path, '/' || ?)", [step]).fetchall()
    return {"step": step, "ranges": [step]} if is_range else {"step": step}


@contextmanager
def with_steps(run: Run, step: str | None) -> Iterator[Run]:
    """Yield the run, or a passing copy of it if it is from an early release or has another step than `step`."""
    changes = _changes(run, step)
    if changes is None:
        yield run
        return
    from kpipe.analysis import build, run_inputs  # they take long to import, and most comparisons do without

    with tempfile.TemporaryDirectory(prefix="kpipe-") as scratch:
        # The copy cannot find the inputs, and so is made from the stored facts with no need of Nsight.
        copy = Path(scratch) / "run"
        shutil.copytree(run.folder / "facts", copy / "facts")
        inputs = [entry | {"path": f"gone/{Path(entry['path']).name}"} for entry in run.manifest["inputs"]]
        manifest.write(copy, run.manifest | {"inputs": inputs})
        analysed = build.analyze_files([copy], None, changes, run_inputs.Resources())
        analysed.path = run.path
        yield analysed
