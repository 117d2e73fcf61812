"""A run keeps the facts of each input in facts/, so that an unchanged file is read once, and a lost one is not missed.

A folder of facts is named after a hash of the file's content, the options that bear on reading it, and the version of
the schema. Any change to one of those gives another name, and so a new reading.
"""

import functools
import hashlib
import json
import os
from collections.abc import Sequence
from pathlib import Path

from kpipe.core.errors import KpipeError
from kpipe.core.findings import Finding, finding
from kpipe.core.options import Options
from kpipe.core.text import as_utf8
from kpipe.facts.model import Facts
from kpipe.facts.schema import VERSION
from kpipe.store.manifest import InputEntry


def digest(path: Path) -> str:
    """Return the SHA-256 of a file's content."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def is_kept(path: Path, entry: InputEntry) -> bool:
    """Say whether a file still holds what was read from it. It may have grown since, as a log does."""
    stat = path.stat()
    if (stat.st_size, stat.st_mtime_ns) == (entry["size"], entry["modified_ns"]):
        return True
    content = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(min(1 << 20, entry["size"] - file.tell())):
            content.update(block)
    return content.hexdigest() == entry["sha256"]


def folder_name(sha256: str, options: Options) -> str:
    """Return the name of the folder for the facts of a file with this content, read with these options."""
    about_power = [options.power_interval_s, options.power_gpus, options.power_columns]
    reading = json.dumps([VERSION, sha256, options.number_format, *about_power], sort_keys=True)
    return hashlib.sha256(reading.encode()).hexdigest()[:16]


def relative_path(path: Path, run: Path) -> str:
    """Return an input's path as the manifest has it: relative to the run, so that the two can move together."""
    is_on_same_drive = path.resolve().drive == run.resolve().drive
    return Path(os.path.relpath(path.resolve(), run.resolve()) if is_on_same_drive else path.resolve()).as_posix()


def find(path: Path, run: Path, known: Sequence[InputEntry], options: Options) -> InputEntry | None:
    """Return the manifest entry for a file whose facts the run already has, or None if the file must be read."""
    stat, relative = path.stat(), relative_path(path, run)
    content = functools.cache(lambda: digest(path))
    for entry in sorted(known, key=lambda entry: entry["path"] != relative):
        if entry["size"] != stat.st_size:
            continue
        is_untouched = entry["path"] == relative and entry["modified_ns"] == stat.st_mtime_ns
        name = folder_name(entry["sha256"], options)
        if (is_untouched or entry["sha256"] == content()) and not Facts.damaged_file(run / "facts" / name):
            return {**entry, "path": relative, "modified_ns": stat.st_mtime_ns, "facts": name}
    return None


def load(
    entries: Sequence[InputEntry], gone: Sequence[InputEntry], run: Path, staging: Path, findings: list[Finding]
) -> list[Facts]:
    """Load the facts of each input from the run, or from the staging folder if they are new."""
    loaded: dict[str, Facts] = {}
    for entry in entries:
        label = as_utf8(Path(entry["path"]).name)
        if entry["facts"] in loaded:
            findings.append(finding("repeated_input", input=label, what="content", first=loaded[entry["facts"]].label))
            continue
        folders = [parent / "facts" / Path(entry["facts"]).name for parent in (staging, run)]
        folder = next(filter(Path.exists, folders), None)
        if folder is None:
            raise KpipeError(f"{run / entry['path']} is gone, and so is what {run} had read from it")
        if entry in gone and (damaged := Facts.damaged_file(folder)):
            raise KpipeError(
                f"{damaged} is damaged, and {run / entry['path']}, which it was read from, is gone or changed"
            )
        loaded[entry["facts"]] = Facts.load(folder.absolute())
    return list(loaded.values())
