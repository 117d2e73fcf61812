"""Files that kpipe recognises and cannot read. Each is refused by its right name, with what to do instead."""

import re
from collections.abc import Callable

from kpipe.core.errors import KpipeError
from kpipe.facts.builder import FactsBuilder
from kpipe.sources.ncu import report as ncu_report
from kpipe.sources.nsys import export, parquet, sqlite
from kpipe.sources.nsys import report as nsys_report
from kpipe.sources.source import InputFile, Source

NAME = "refused"
_LINES_SEARCHED = 200
_ROCPROF = (
    "it is the output of rocprof, which kpipe does not read. On AMD's GPUs, record with PyTorch's or JAX's profiler."
)


def _refusal(sniff: Callable[[InputFile], object], cause: str) -> Source:
    def refuse(file: InputFile, builder: FactsBuilder) -> None:
        raise KpipeError(cause)

    return Source(NAME, lambda file: bool(sniff(file)), refuse)


def _starting_with(pattern: bytes, cause: str) -> Source:
    return _refusal(lambda file: re.match(pattern, file.head), cause)


def _containing(pattern: str, cause: str) -> Source:
    return _refusal(lambda file: re.search(pattern, "\n".join(file.text.lines[:_LINES_SEARCHED]), re.MULTILINE), cause)


def _ends_inside_a_magic_number(file: InputFile) -> bool:
    return any(magic.startswith(file.head) for magic in (*nsys_report.REPORT_MAGIC, export.MAGIC, ncu_report.MAGIC))


BY_FIRST_BYTES = [
    _refusal(lambda file: not file.head, "the file is empty"),
    _refusal(_ends_inside_a_magic_number, "it is truncated after its first few bytes. Copy it again."),
    _starting_with(rb"version https://git-lfs", "it is a Git LFS pointer, not the file itself: run `git lfs pull`"),
    _starting_with(rb"PK\x03\x04", "it is a zip archive or a spreadsheet: unpack it, or save it as CSV"),
    _starting_with(rb"\xfd7zXZ|BZh[1-9]", "it is compressed, and only gzip and zstd are read: unpack it first"),
    _starting_with(
        rb'\{"data":\["|data: "|\x89HDF|\xff{4}..\0\0\x10\0{3}|\{"Type":\d',
        "it is an export of nsys as JSON, text, HDF5 or Arrow, or another file in such a form. "
        "Analyse the report itself, or export it with `nsys export --type sqlite REPORT`.",
    ),
    _starting_with(
        parquet.MAGIC,
        f"it is a Parquet file. Of those, only the folder of `nsys export --type parquetdir` is read, "
        f"if it has {parquet.KERNELS}.",
    ),
    _starting_with(rb'(?s).{0,64}"rocprofiler-sdk-tool"', _ROCPROF),
    _starting_with(rb"(?i)\s*<(!doctype html|html)", "it is a web page: the download probably failed"),
    _starting_with(rb"(?s).{257}ustar", "it is a tar archive: unpack it first"),
    _starting_with(
        rb"(?:[\t\r\n -~]\x00){8}|(?:\x00[\t\r\n -~]){8}", "it is UTF-16 with no byte order mark: save it as UTF-8"
    ),
]
BY_TEXT = [
    _refusal(lambda file: file.text.lines and not any(map(str.strip, file.text.lines)), "the file is empty"),
    _containing(
        r'(?i)==\d+== (NVPROF|Profiling (result|application))|GPU activities[:"]',
        f"it is the output of nvprof. {sqlite.INSTEAD_OF_NVPROF}",
    ),
    _containing(r"(?i)Dispatch_Id.*Kernel_Name|Kernel_?Name.*(BeginNs|Start_Timestamp)|TotalDurationNs", _ROCPROF),
    _containing(
        r"(?i)codecarbon|emissions.*energy_consumed",
        "it is from CodeCarbon, which keeps totals and no readings. For the GPU's energy, use "
        "`kpipe capture -- COMMAND`, or log with "
        "`nvidia-smi --query-gpu=timestamp,uuid,power.draw.instant --format=csv -lms 100`.",
    ),
    _containing(
        r"Self CPU %.*Self CPU",
        "it is the table that PyTorch's profiler prints. Analyse the file of `profiler.export_chrome_trace()`.",
    ),
    _containing(
        r"\| NVIDIA-SMI \d|=NVSMI LOG=",
        "it is nvidia-smi's display for people. "
        "Log with `nvidia-smi --query-gpu=timestamp,uuid,power.draw.instant --format=csv -lms 100`.",
    ),
    _containing(
        r"==(PROF|ERROR|WARNING)==|^\s*Section: ",
        "it is ncu's output, but names no kernel. Analyse the report that ncu wrote, or all that it printed; "
        "if ncu failed, `kpipe doctor --log FILE` says why.",
    ),
    _containing(
        r"Total Time|Duration \(|Total Proj Time|^Processing \[.*\] with|^SKIPPED: ",
        "it has no kernel table that kpipe reads. Make one with "
        "`nsys stats --report cuda_gpu_trace REPORT`, or analyse the report itself.",
    ),
    _containing(
        r"(?i)^(?!.*(power|watt))(timestamp|index)\b.*\b(utilization|memory|temperature|clocks)\.",
        "it is nvidia-smi's output, but has no power.draw. "
        "Log with `nvidia-smi --query-gpu=timestamp,uuid,power.draw.instant --format=csv`.",
    ),
]
