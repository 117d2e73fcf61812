""".ncu-rep files, always read by another process: some reports crash NVIDIA's own reader."""

import importlib.util
import struct
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from kpipe.errors import KpipeError
from kpipe.launchers import tools
from kpipe.readers import ncu_csv
from kpipe.readers.facts import Facts
from kpipe.readers.text import Text

MAGIC = b"NVR\0"
_PAYLOAD_SIZE_FIELD = 5  # of BlockHeader, in the .proto files that ship with Nsight Compute


def _varints(message: bytes) -> Iterator[tuple[int, int]]:
    """(field, value) of a protobuf message's integer fields."""
    position = 0

    def varint() -> int:
        nonlocal position
        value = shift = 0
        while True:
            byte = message[position]
            position += 1
            value |= (byte & 0x7F) << shift
            shift += 7
            if byte < 0x80:
                return value

    while position < len(message):
        field, wire_type = divmod(varint(), 8)
        if wire_type == 0:
            yield field, varint()
        else:
            length = varint() if wire_type == 2 else {1: 8, 5: 4}[wire_type]
            position += length


def whole_bytes(path: Path) -> int:
    """How much of the file is whole blocks. NVIDIA's Python reader silently drops what a truncated file lacks."""
    size = path.stat().st_size
    whole = 0
    with path.open("rb") as file:
        file.seek(len(MAGIC))
        while len(prefix := file.read(4)) == 4:
            (length,) = struct.unpack("<I", prefix)
            if file.tell() + length > size:
                break
            try:
                fields = dict(_varints(file.read(length)))
            except (IndexError, KeyError):
                break
            if file.seek(fields.get(_PAYLOAD_SIZE_FIELD, 0) if whole else 0, 1) > size:
                break
            whole = file.tell()
    return whole


def _launches(result: subprocess.CompletedProcess[str], reader: str) -> list[ncu_csv.Launch]:
    if result.returncode < 0 or result.returncode > 128:
        raise KpipeError(f"{reader} crashed on it")
    if result.returncode:
        lines = (result.stdout + result.stderr).strip().splitlines() or ["no message"]
        raise KpipeError(f"{reader} said: {lines[-1].removeprefix('==ERROR== ')[:300]}")
    return ncu_csv.launches_in(ncu_csv.find_tables(Text.of(result.stdout)))


def _import(ncu: tools.Tool, path: Path) -> list[ncu_csv.Launch]:
    # Files in the working folder or in HOME can otherwise filter and rename kernels.
    neutral = [word for flag in ("--config-file", "--rename-kernels") if flag in ncu.flags() for word in (flag, "off")]
    common = [*neutral, "--import", str(path), "--csv", "--page", "raw", "--print-units", "base"]
    with ThreadPoolExecutor() as pool:
        full, mangled = pool.map(
            lambda extra: _launches(ncu.run(*common, *extra), f"ncu {ncu.version}"),
            [[], ["--print-kernel-base", "mangled", "--metrics", "launch__grid_size"]],
        )
    if len(mangled) == len(full):
        for launch, twin in zip(full, mangled, strict=True):
            launch.mangled_name = twin.name
    return full


def _import_with_extra(path: Path) -> list[ncu_csv.Launch]:
    script = Path(__file__).with_name("ncu_rep_dump.py")
    result = subprocess.run([sys.executable, "-P", script, path], capture_output=True, text=True, errors="replace")
    launches = _launches(result, "the ncu-report package")
    for launch in launches:
        launch.mangled_name, launch.name = launch.name.split(" ", 1)
    return launches


def read(path: Path, facts: Facts, scratch: Path) -> Facts:
    if (whole := whole_bytes(path)) != path.stat().st_size:
        raise KpipeError(f"this Nsight Compute report is truncated or damaged after byte {whole:,}. Copy it again.")
    report = scratch / "input.ncu-rep"  # ncu goes by the extension, and expands % in a name
    report.symlink_to(path.absolute())
    failures = []
    for ncu in sorted(tools.installed("ncu"), key=lambda tool: tool.release, reverse=True):
        try:
            launches = _import(ncu, report)
        except KpipeError as error:
            failures.append(str(error))
        else:
            return ncu_csv.write_facts(launches, facts, "point")
    if importlib.util.find_spec("ncu_report"):
        try:
            launches = _import_with_extra(report)
        except KpipeError as error:
            failures.append(str(error))
        else:
            return ncu_csv.write_facts(launches, facts, "point")
    cause = "; ".join(failures) or "it is an Nsight Compute report, and no ncu was found"
    raise KpipeError(
        f"{cause}. `pip install --upgrade ncu-report` gives kpipe a reader of its own. Or, where the report was made, "
        "run `ncu --import REPORT --csv --page raw --print-units base > counters.csv` and analyse that."
    )
