"""`kpipe.report` and `kpipe.export`: a run in forms for people and programs that have no kpipe."""

import sqlite3
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import duckdb

from kpipe import database
from kpipe.errors import KpipeError
from kpipe.folders import StrPath
from kpipe.store import folder, schema
from kpipe.store.run import Run, as_run, querying
from kpipe.views import exports, progress


@contextmanager
def _drafts(targets: Sequence[Path]) -> Iterator[list[Path]]:
    """A place for each file of one folder, from which they move into it once all are whole."""
    for target in targets:
        folder.check_outside_runs(target)
        if target.exists() and not target.is_file():
            raise KpipeError(f"{target} is not a regular file. Name a file with -o.")
    targets[0].parent.mkdir(parents=True, exist_ok=True)
    try:
        with tempfile.TemporaryDirectory(prefix=".kpipe-", dir=targets[0].parent) as scratch:
            drafts = [Path(scratch) / (target.name if len(targets) > 1 else "draft") for target in targets]
            yield drafts
            for draft, target in zip(drafts, targets, strict=True):
                draft.replace(target)
    except (OSError, sqlite3.OperationalError, duckdb.IOException, duckdb.TransactionException) as error:
        path = targets[0] if len(targets) == 1 else targets[0].parent
        raise KpipeError(f"{path} could not be written: {database.write_failure(error)}") from error


def report(
    run: Run | StrPath, *, output: StrPath | None = None, charts: StrPath | None = None, chart_format: str = "svg"
) -> Path:
    """Write the run's page, by default as RUN/report.html, and return its path.

    With `charts`, the roofline and energy charts are also saved in that folder, as svg or png.
    """
    from kpipe.views import page

    if chart_format not in ("svg", "png"):
        raise KpipeError(f"--chart-format is svg or png, not {chart_format!r}")
    run = as_run(run)
    path = Path(output) if output else run.path / folder.PAGE
    if path.is_file() and path.stat().st_size and path.suffix.lower() not in (".html", ".htm"):
        raise KpipeError(f"{path} exists and is no page, so it is left alone. Choose another file with -o.")
    with _drafts([path]) as (draft,):
        draft.write_text(page.render(run), encoding="utf-8")
    if charts:
        from kpipe.views import figures

        folder.check_outside_runs(Path(charts) / "chart")
        saved = figures.save(run, Path(charts), chart_format)
        for name in {"roofline", "energy"} - {each.stem for each in saved}:
            progress.say(f"this run has no data for the {name} chart; the page says how to get it")
    return path


def export(run: Run | StrPath, *, to: str, output: StrPath, force: bool = False) -> Path:
    """Write the tables as one duckdb or sqlite file, a folder of csv or parquet files, or a perfetto trace."""
    run, path = as_run(run), Path(output)
    if not (write := (exports.ONE_FILE | exports.FILE_PER_TABLE).get(to)):
        raise KpipeError(f"--to is one of {', '.join([*exports.ONE_FILE, *exports.FILE_PER_TABLE])}, not {to!r}")
    if to in exports.FILE_PER_TABLE and path.exists() and not path.is_dir():
        raise KpipeError(f"--to {to} writes a file for each table, so -o must be a folder, which {path} is not")
    targets = [path] if to in exports.ONE_FILE else [path / f"{table}.{to}" for table in schema.tables()]
    for target in targets:
        if target.is_file() and target.stat().st_size and not force:
            raise KpipeError(f"{target} exists. Choose another path with -o, or replace it with --force.")
    with querying([run]) as connection, _drafts(targets) as drafts, progress.status() as show:
        for draft, target in zip(drafts, targets, strict=True):
            show(f"writing {target}")
            write(connection, draft)
    return path
