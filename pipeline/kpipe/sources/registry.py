"""The formats that kpipe reads. A file's format is told from its content, never from its name."""

import gzip
import re
import shutil
import tempfile
import zlib
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa

from kpipe.core.errors import KpipeError
from kpipe.core.options import Options
from kpipe.core.text import as_utf8
from kpipe.facts.builder import FactsBuilder
from kpipe.facts.model import Facts
from kpipe.sources import bench_log, program_log, refusals, replay_log, stack_samples, text, trial_log
from kpipe.sources.ncu import csv_pages, text_pages
from kpipe.sources.ncu import report as ncu_report
from kpipe.sources.nsys import parquet, sqlite, stats
from kpipe.sources.nsys import report as nsys_report
from kpipe.sources.power import any_log, dmon, own_log, smi_query, tegrastats
from kpipe.sources.pytorch import trace as pytorch_trace
from kpipe.sources.snapshot import reading as snapshot
from kpipe.sources.source import HEAD_BYTES, InputFile, Source

# The first source that recognises a file reads it. Those that need only the first bytes come before those that need
# the whole text.
SOURCES: list[Source] = [
    nsys_report.SOURCE,
    sqlite.SOURCE,
    parquet.SOURCE,
    ncu_report.SOURCE,
    bench_log.SOURCE,
    replay_log.SOURCE,
    program_log.SOURCE,
    stack_samples.SOURCE,
    trial_log.SOURCE,
    pytorch_trace.SOURCE,
    snapshot.SOURCE,
    *refusals.BY_FIRST_BYTES,
    own_log.SOURCE,
    csv_pages.SOURCE,
    text_pages.SOURCE,
    smi_query.SOURCE,
    stats.SOURCE,
    dmon.SMI_SOURCE,
    dmon.DCGM_SOURCE,
    tegrastats.SOURCE,
    *refusals.BY_TEXT,
    any_log.SOURCE,  # the least particular
]

MAX_UNPACKED_BYTES = 64 << 30
MAX_EXPANSION = 500  # real reports and logs shrink 5 to 50 times
_ALWAYS_ALLOWED_BYTES = 64 << 20
_COMPRESSIONS = {b"\x1f\x8b": "gzip", b"\x28\xb5\x2f\xfd": "zstd"}  # ncu's .ncu-repz is zstd
_BLOCK_BYTES = 1 << 20


def _unpacking(file: BinaryIO, compression: str) -> Any:
    return gzip.open(file) if compression == "gzip" else pa.input_stream(file, compression)


def _unpacked(path: Path, scratch: Path) -> Path:
    """Return the file itself, or an unpacked copy if it is compressed."""
    with path.open("rb") as file:
        magic = file.read(4)
    compression = next((name for start, name in _COMPRESSIONS.items() if magic.startswith(start)), None)
    if not compression:
        return path
    limit = min(MAX_UNPACKED_BYTES, max(_ALWAYS_ALLOWED_BYTES, MAX_EXPANSION * path.stat().st_size))
    target = scratch / "unpacked"
    try:
        with path.open("rb") as file, _unpacking(file, compression) as packed, target.open("wb") as out:
            head = packed.read(HEAD_BYTES)
            if (
                text.is_text(head)
                and not head.startswith(nsys_report.REPORT_MAGIC)
                and not pytorch_trace.OPENING.match(head)
            ):
                limit = min(limit, text.MAX_BYTES)
            out.write(head)
            while block := packed.read(_BLOCK_BYTES):
                if out.tell() + len(block) > limit:
                    raise KpipeError(
                        f"it unpacks to more than {limit >> 20:,} MiB, the limit for a {compression} file its size"
                    )
                out.write(block)
    except (EOFError, zlib.error, OSError) as error:
        if getattr(error, "errno", None):  # the fault of a disk, not of the file
            raise
        raise KpipeError(f"this {compression} file is truncated or damaged ({error}). Copy it again.") from error
    return target


def parquet_export(path: Path) -> Path | None:
    """Return the file that stands for nsys's Parquet export, if `path` is its folder or one of its files."""
    kernels = (path.parent if path.suffix == ".parquet" and path.is_file() else path) / parquet.KERNELS
    return kernels if kernels.is_file() else None


def _source_of(file: InputFile) -> Source:
    for source in SOURCES:
        if source.sniff(file):
            return source
    known = "; ".join(source.name for source in SOURCES if source.name != refusals.NAME)
    kind = "text" if text.is_text(file.head) else "a binary file"
    raise KpipeError(f"it is {kind} in no format that kpipe reads ({known})")


def read(path: Path, folder: Path, options: Options, memory_limit: str | None = None) -> Facts:
    """Read one input into a new folder of facts."""
    builder = FactsBuilder(folder, as_utf8(path.name), memory_limit)
    # An export can be far larger than a /tmp that lives in memory, so it goes beside the facts. But nsys and ncu
    # cannot take every path that a run may have.
    has_plain_path = re.fullmatch(r"[\w/ .+=,@-]+", str(folder.absolute()), re.ASCII)
    try:
        with tempfile.TemporaryDirectory(prefix="kpipe-", dir=folder.absolute() if has_plain_path else None) as scratch:
            file = InputFile(_unpacked(path, Path(scratch)), options, Path(scratch))
            _source_of(file).read(file, builder)
    except KpipeError as error:
        shutil.rmtree(folder)
        raise KpipeError(f"{path}: {error}") from error
    return builder.finish()
