""".ncu-rep files, always read by another process: some reports crash NVIDIA's own reader."""

import importlib.util
import struct
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import Any, BinaryIO

from kpipe.errors import KpipeError
from kpipe.launchers import tools
from kpipe.readers import ncu_csv
from kpipe.readers.facts import Facts
from kpipe.readers.text import Text

MAGIC = b"NVR\0"
# Fields of BlockHeader and ProfileResult, in the .proto files that ship with Nsight Compute.
_SOURCES, _RESULTS, _PAYLOAD_SIZE = 1, 2, 5
_MANGLED_NAME, _DEMANGLED_NAME = 5, 7


def _fields(message: bytes) -> Iterator[tuple[int, Any]]:
    """(field, integer or bytes) of a protobuf message."""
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
            yield field, message[position : (position := position + length)]


def _message(file: BinaryIO, end: int) -> bytes:
    (length,) = struct.unpack("<I", file.read(4))
    if file.tell() + length > end:
        raise EOFError
    return file.read(length)


def _scan(path: Path) -> tuple[int, dict[str, str]]:
    """How much of the file is whole blocks, and the demangled name of each mangled one.

    NVIDIA's Python reader silently drops what a truncated file lacks, and ncu prints only one of a kernel's names.
    """
    size, whole, spellings = path.stat().st_size, 0, {}
    unreadable = EOFError, IndexError, KeyError, TypeError, AttributeError, struct.error
    with path.open("rb") as file, suppress(*unreadable):
        file.seek(len(MAGIC))
        _message(file, size)
        while (whole := file.tell()) < size:
            block = dict(_fields(_message(file, size)))
            if (end := file.tell() + block.get(_PAYLOAD_SIZE, 0)) > size:
                break
            with suppress(*unreadable):
                for number in range(block.get(_SOURCES, 0) + block.get(_RESULTS, 0)):
                    message = _message(file, end)
                    if number >= block.get(_SOURCES, 0):
                        result = dict(takewhile(lambda field: field[0] <= _DEMANGLED_NAME, _fields(message)))
                        spellings[result[_MANGLED_NAME].decode(errors="replace")] = result[_DEMANGLED_NAME].decode(
                            errors="replace"
                        )
            file.seek(end)
    return whole, spellings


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
    page = "--csv", "--page", "raw", "--print-units", "base", "--print-kernel-base", "mangled"
    (log := path.with_suffix(".log")).write_text("")  # to a pipe, ncu makes a system call for every cell
    result = ncu.run(*neutral, "--import", path, *page, "--log-file", log)
    result.stdout += log.read_text("utf-8", "replace")
    return _launches(result, f"ncu {ncu.version}")


def _import_with_extra(path: Path) -> list[ncu_csv.Launch]:
    script = Path(__file__).with_name("ncu_rep_dump.py")
    result = subprocess.run([sys.executable, "-P", script, path], capture_output=True, text=True, errors="replace")
    return _launches(result, "the ncu-report package")


def read(path: Path, facts: Facts, scratch: Path) -> Facts:
    whole, spellings = _scan(path)
    if whole != path.stat().st_size:
        raise KpipeError(f"this Nsight Compute report is truncated or damaged after byte {whole:,}. Copy it again.")
    report = scratch / "input.ncu-rep"  # ncu goes by the extension, and expands % in a name
    report.symlink_to(path.absolute())
    newest_first = sorted(tools.installed("ncu"), key=lambda tool: tool.release, reverse=True)
    readers: list[Callable[[Path], list[ncu_csv.Launch]]] = [partial(_import, ncu) for ncu in newest_first]
    failures = []
    for reader in readers + [_import_with_extra] * bool(importlib.util.find_spec("ncu_report")):
        try:
            launches = reader(report)
        except KpipeError as error:
            failures.append(str(error))
            continue
        for launch in launches:
            launch.mangled_name, launch.name = launch.name, spellings.get(launch.name) or launch.name
        return ncu_csv.write_facts(launches, facts, "point")
    cause = "; ".join(failures) or "it is an Nsight Compute report, and no ncu was found"
    raise KpipeError(
        f"{cause}. `pip install --upgrade ncu-report` gives kpipe a reader of its own. Or, where the report was made, "
        "run `ncu --import REPORT --csv --page raw --print-units base > counters.csv` and analyse that."
    )
