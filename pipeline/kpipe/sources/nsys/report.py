"""The reports of Nsight Systems (.nsys-rep, .qdrep and .qdstrm), which nsys itself turns into SQLite."""

import errno
import os
import re
import subprocess
from pathlib import Path

from kpipe.core.errors import Interrupted, KpipeError
from kpipe.launchers import tools
from kpipe.launchers.nsys import spare_export
from kpipe.sources.nsys import sqlite
from kpipe.sources.source import InputFile, Source

REPORT_MAGIC = (b"NVIDIA Tegra Profiler Report", b"NVIDIA Nsight Systems Report")
STREAM_MAGIC = b"U3w[END]"  # also what a whole report ends with
_STOPPING_SIGNALS = {1: "SIGHUP", 2: "SIGINT", 9: "SIGKILL", 15: "SIGTERM"}
_SIGXFSZ = 25  # a file passed the size limit; Python has no name for it on Windows


def _ends(path: Path) -> tuple[bytes, bytes]:
    """Return the first bytes of a file and its last."""
    with path.open("rb") as file:
        head = file.read(200)
        file.seek(max(0, path.stat().st_size - len(STREAM_MAGIC)))
        return head, file.read()


def made_by(path: Path) -> str | None:
    """Return the version of nsys in the file's first line, where it has one."""
    found = re.search(rb"(?:Report|Stream) (20\d\d)[@.](\d+)[@.](\d+)", _ends(path)[0])
    return b".".join(found.groups()).decode() if found else None


def _newest_first() -> list[tools.Tool]:
    found = tools.newest_first("nsys")
    if not found:
        raise KpipeError(
            f"reading an Nsight Systems report takes nsys, and none was found. {tools.how_to_get('nsys')} "
            "Or run `nsys export --type sqlite REPORT` where it was made, and analyse the .sqlite file."
        )
    return found


def _last_line(result: subprocess.CompletedProcess[str]) -> str:
    """Return the last line of a tool that failed. A signal or a lack of room is no fault of the
    input, and is raised.
    """
    said = (result.stdout + "\n" + result.stderr).strip()
    if re.search("disk is full|No space left on device|Disk quota exceeded", said):
        raise OSError(errno.ENOSPC, f"{os.strerror(errno.ENOSPC)} for nsys's export, which is several times the report")
    number = -result.returncode if result.returncode < 0 else result.returncode - 128
    if number == _SIGXFSZ or re.search("File too large|File size limit|disk I/O error", said):
        raise OSError(
            errno.EFBIG, "nsys could not write its export, which is several times the report (see `ulimit -f`)"
        )
    if number in _STOPPING_SIGNALS:
        raise Interrupted(f"nsys was stopped by {_STOPPING_SIGNALS[number]} while it exported the report")
    lines = said.splitlines()
    return lines[-1][:200] if lines else f"exit status {result.returncode}"


def import_stream(path: Path, report: Path) -> None:
    """Convert a .qdstrm, which nsys leaves when its importer cannot start. That takes the version that recorded it."""
    version = made_by(path)
    failure = "no QdstrmImporter is installed"
    for nsys in sorted(_newest_first(), key=lambda tool: tool.release != tools.release(version or "")):
        if importer := tools.importer_of(nsys):
            result = tools.Tool(importer, nsys.version).run("-f", "-i", path, "-o", report)
            if report.exists() and _ends(report)[1] == STREAM_MAGIC:
                return
            report.unlink(missing_ok=True)
            failure = f"the importer of nsys {nsys.version} said: {_last_line(result)}"
    raise KpipeError(
        f"this unconverted nsys stream could not be imported ({failure}). If it is not truncated, a whole install "
        f"of nsys {version or 'of the version that recorded it'} on a machine with libdw.so.1 (package libdw1 or "
        "elfutils-libs) converts it: `QdstrmImporter -i FILE.qdstrm -o FILE.nsys-rep`."
    )


def _why_not_exported(path: Path, nsys: tools.Tool, failure: str) -> KpipeError:
    version = made_by(path)
    if version and tools.release(version) > nsys.release:
        cause = f"it was made by nsys {version}, and the newest here is {nsys.version}. Install a newer one"
    else:
        cause = f"nsys {nsys.version} cannot export it ({failure}). It is damaged, or from a newer nsys"
    return KpipeError(
        f"{cause}. Where it was made, `nsys export --type sqlite REPORT` gives a .sqlite file that kpipe reads."
    )


def _export(file: InputFile) -> Path:
    """Export a report into the scratch folder. nsys sees only a link there, so it writes nothing beside the input."""
    if spare_export(file.path).exists():
        return spare_export(file.path)
    report, database = file.scratch / "input.nsys-rep", file.scratch / "export.sqlite"
    if file.head.startswith(STREAM_MAGIC):
        import_stream(file.under_name("input.qdstrm"), report)
    else:
        file.under_name(report.name)
    truncated = KpipeError("this Nsight Systems report is truncated: its closing mark is missing. Copy it again.")
    is_whole = _ends(report)[1] == STREAM_MAGIC
    if not is_whole and not tools.installed("nsys"):
        raise truncated
    nsys = _newest_first()[0]
    result = nsys.run("export", "--type", "sqlite", "--force-overwrite", "true", "--output", database, report)
    if result.returncode == 0 and database.exists():
        return database
    failure = _last_line(result)
    raise _why_not_exported(file.path, nsys, failure) if is_whole else truncated


SOURCE = Source(
    "nsys reports",
    lambda file: file.head.startswith((*REPORT_MAGIC, STREAM_MAGIC)),
    lambda file, builder: sqlite.read_export(_export(file), file.scratch, builder),
)
