"""`kpipe.demo`: a recording that comes with kpipe."""

from importlib.resources import files
from pathlib import Path

from kpipe.folders import StrPath
from kpipe.store import folder
from kpipe.store.run import Run
from kpipe.workflows.analysis import analyze

INPUTS = ["trace.sqlite.gz", "counters.csv.gz", "power.csv.gz"]


def _is_free(run: Path) -> bool:
    if not folder.is_run(run):
        return not run.exists()
    return sorted(Path(entry["path"]).name for entry in folder.read_manifest(run)["inputs"]) == sorted(INPUTS)


def demo(*, output: StrPath | None = None, report: bool = True) -> Run:
    """Analyse 50 training steps of a small GPT, recorded on an H200. The run goes to reports/example by default."""
    paths = [str(files("kpipe.recording") / name) for name in INPUTS]
    output = output or next(filter(_is_free, folder.default_names("example")))
    return analyze(paths, output=output, ranges=["step"], report=report)
