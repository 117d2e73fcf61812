"""Tells an input's format from its content and hands it to its reader."""

import gzip
import re
import shutil
import tempfile
import zlib
from pathlib import Path

from kpipe.errors import KpipeError
from kpipe.options import Options
from kpipe.readers import bench_log, ncu_csv, ncu_rep, nsys_csv, nsys_export, nsys_rep, nsys_sqlite, power_log
from kpipe.readers.facts import Facts
from kpipe.readers.text import MAX_BYTES, Text, decode

MAX_UNPACKED_BYTES = 64 << 30
MAX_EXPANSION = 500  # real reports and logs shrink 5 to 50 times
_FORMATS = "nsys reports, SQLite exports and stats CSV; ncu reports and CSV; kpipe and nvidia-smi power logs"
_FOREIGN = {
    rb"version https://git-lfs": "it is a Git LFS pointer, not the file itself: run `git lfs pull`",
    rb"PK\x03\x04": "it is a zip archive or a spreadsheet: unpack it, or save it as CSV",
    rb"\x28\xb5\x2f\xfd|\xfd7zXZ|BZh[1-9]": "it is compressed, and only gzip is read: unpack it first",
    rb"(?i)\s*<(!doctype html|html)": "it is a web page: the download probably failed",
    rb"(?s).{257}ustar": "it is a tar archive: unpack it first",
}


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(4096)


def _gunzip(path: Path, target: Path) -> Path:
    limit = min(MAX_UNPACKED_BYTES, max(64 << 20, MAX_EXPANSION * path.stat().st_size))
    try:
        with gzip.open(path) as packed, target.open("wb") as out:
            while block := packed.read(1 << 20):
                if not out.tell() and decode(block[:4096]) is not None and not block.startswith(nsys_rep.REPORT_MAGIC):
                    limit = min(limit, MAX_BYTES)
                if out.tell() + len(block) > limit:
                    raise KpipeError(f"it unpacks to more than {limit >> 20:,} MiB, the limit for a gzip file its size")
                out.write(block)
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise KpipeError(f"this gzip file is truncated or damaged ({error}). Copy it again.") from error
    return target


def _read_text(text: Text, facts: Facts, options: Options) -> Facts:
    if tables := ncu_csv.find_tables(text):
        return ncu_csv.write_facts(ncu_csv.launches_in(tables), facts, options.number_format)
    if tables := power_log.find_own(text):
        return power_log.read_own(tables, facts, options.number_format)
    if tables := power_log.find_smi(text):
        return power_log.read_smi(tables, facts, options.number_format, options.power_interval_s)
    if tables := nsys_csv.find_tables(text):
        return nsys_csv.read(tables, facts, options.number_format)
    if headings := power_log.dmon_headings(text):
        return power_log.read_dmon(text, headings, facts, options.power_interval_s)
    start = "\n".join(text.lines[:200])
    if not start.strip():
        raise KpipeError("the file is empty")
    if re.search(r"==(PROF|ERROR|WARNING)==|^\s*Section: ", start, re.MULTILINE):
        raise KpipeError(
            "it is ncu's output, but has no CSV table. Add --csv or -o REPORT to ncu; "
            "if ncu failed, `kpipe doctor --log FILE` says why."
        )
    if re.search(r"Total Time|Duration \(", start):
        raise KpipeError(
            "it has no kernel table that kpipe reads. Make one with "
            "`nsys stats --format csv --report cuda_gpu_trace REPORT`, or analyse the report itself."
        )
    if re.search(r"^(timestamp|index)\b|^\d{4}/\d\d/\d\d \d\d:", start, re.MULTILINE):
        raise KpipeError(
            "it looks like nvidia-smi's output, but has no header that names power.draw. "
            "Log with `nvidia-smi --query-gpu=timestamp,uuid,power.draw.instant --format=csv`."
        )
    raise KpipeError(f"it is text in no format that kpipe reads ({_FORMATS})")


def _read(path: Path, facts: Facts, options: Options, scratch: Path, memory_limit: str | None) -> Facts:
    if _head(path).startswith(b"\x1f\x8b"):
        path = _gunzip(path, scratch / "unpacked")
    head = _head(path)
    if not head:
        raise KpipeError("the file is empty")
    if head.startswith((*nsys_rep.REPORT_MAGIC, nsys_rep.STREAM_MAGIC)):
        return nsys_sqlite.read(nsys_rep.export(path, scratch), facts, scratch, memory_limit)
    if head.startswith(nsys_export.MAGIC):
        return nsys_sqlite.read(path, facts, scratch, memory_limit)
    if head.startswith(ncu_rep.MAGIC):
        return ncu_rep.read(path, facts, scratch)
    if head.startswith(bench_log.MAGIC):
        return bench_log.read(path, facts)
    for pattern, cause in _FOREIGN.items():
        if re.match(pattern, head):
            raise KpipeError(cause)
    if any(magic.startswith(head) for magic in (*nsys_rep.REPORT_MAGIC, nsys_export.MAGIC, ncu_rep.MAGIC)):
        raise KpipeError(f"it is truncated at {len(head)} bytes. Copy it again.")
    if power_log.read_pristine(path, facts):
        return facts
    if text := Text.read(path):
        return _read_text(text, facts, options)
    raise KpipeError(f"it is a binary file in no format that kpipe reads ({_FORMATS})")


def read(path: Path, folder: Path, options: Options, memory_limit: str | None = None) -> Facts:
    """Read one input into a new folder of facts."""
    folder.mkdir()
    label = path.name.encode(errors="replace").decode()
    # Exports can be far larger than a RAM-backed /tmp, but nsys and ncu cannot take every path that a run may have.
    plain = re.fullmatch(r"[\w/ .+=,@-]+", str(folder.absolute()), re.ASCII)
    try:
        with tempfile.TemporaryDirectory(prefix="kpipe-", dir=folder.absolute() if plain else None) as scratch:
            facts = _read(path, Facts(folder, label=label), options, Path(scratch), memory_limit)
    except KpipeError as error:
        shutil.rmtree(folder)
        raise KpipeError(f"{path}: {error}") from error
    facts.save()
    return facts
