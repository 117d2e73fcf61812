"""Nsight Systems' own formats (.nsys-rep, .qdrep, .qdstrm), turned into SQLite by nsys."""

import errno
import os
import re
import subprocess
from pathlib import Path

from kpipe.errors import KpipeError
from kpipe.launchers import tools

REPORT_MAGIC = (b"NVIDIA Tegra Profiler Report", b"NVIDIA Nsight Systems Report")
STREAM_MAGIC = b"U3w[END]"  # also what a whole report ends with


def _ends(path: Path) -> tuple[bytes, bytes]:
    with path.open("rb") as file:
        head = file.read(200)
        file.seek(max(0, path.stat().st_size - len(STREAM_MAGIC)))
        return head, file.read()


def made_by(path: Path) -> str | None:
    """The version in the file's first line, where it has one."""
    found = re.search(rb"(?:Report|Stream) (20\d\d)[@.](\d+)[@.](\d+)", _ends(path)[0])
    return b".".join(found.groups()).decode() if found else None


def _newest_first() -> list[tools.Tool]:
    found = sorted(tools.installed("nsys"), key=lambda tool: tool.release, reverse=True)
    if not found:
        raise KpipeError(
            f"reading an Nsight Systems report takes nsys, and none was found. {tools.how_to_get('nsys')} "
            "Or run `nsys export --type sqlite REPORT` where it was made, and analyse the .sqlite file."
        )
    return found


def _last_line(result: subprocess.CompletedProcess[str]) -> str:
    """Of a tool that failed. A full disk is no fault of the input, and so is raised as what it is."""
    said = (result.stdout + "\n" + result.stderr).strip()
    if re.search("disk is full|No space left on device|Disk quota exceeded", said):
        raise OSError(errno.ENOSPC, f"{os.strerror(errno.ENOSPC)} for nsys's export, which is several times the report")
    lines = said.splitlines()
    return lines[-1][:200] if lines else f"exit status {result.returncode}"


def import_stream(path: Path, report: Path) -> None:
    """Finish the job that nsys leaves undone when its importer cannot start. It takes the version that recorded."""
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


def export(path: Path, scratch: Path) -> Path:
    """Export into `scratch`. nsys sees only a link there, so it can write nothing beside the input."""
    head, tail = _ends(path)
    report, database = scratch / "input.nsys-rep", scratch / "export.sqlite"
    if head.startswith(STREAM_MAGIC):
        (stream := scratch / "input.qdstrm").symlink_to(path.absolute())
        import_stream(stream, report)
    else:
        report.symlink_to(path.absolute())
    try:
        nsys = _newest_first()[0]
    except KpipeError:
        if tail == STREAM_MAGIC:
            raise
    else:
        result = nsys.run("export", "--type", "sqlite", "--force-overwrite", "true", "--output", database, report)
        if result.returncode == 0 and database.exists():
            return database
        failure = _last_line(result)
    if tail != STREAM_MAGIC and not head.startswith(STREAM_MAGIC):
        raise KpipeError("this Nsight Systems report is truncated: its closing mark is missing. Copy it again.")
    version = made_by(path)
    if version and tools.release(version) > nsys.release:
        cause = f"it was made by nsys {version}, and the newest here is {nsys.version}. Install a newer one"
    else:
        cause = f"nsys {nsys.version} cannot export it ({failure}). It is damaged, or from a newer nsys"
    raise KpipeError(
        f"{cause}. Where it was made, `nsys export --type sqlite REPORT` gives a .sqlite file that kpipe reads."
    )
