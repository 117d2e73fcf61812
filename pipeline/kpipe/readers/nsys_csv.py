"""`nsys stats --format csv`: the reports cuda_gpu_trace and cuda_gpu_kern_sum, alone or among others."""

import re
from collections.abc import Iterator
from typing import Any

from kpipe import names
from kpipe.errors import Finding, KpipeError
from kpipe.readers.facts import KERNEL, SHAPE_COLUMNS, TRANSFER, Card, Facts, Process
from kpipe.readers.numbers import Numbers, base_unit
from kpipe.readers.text import Table, Text

_SHAPE_HEADINGS = ["grdx", "grdy", "grdz", "blkx", "blky", "blkz"]
_SUM_HEADINGS = {
    "launches": ["instances"],
    "total_ns": ["total time"],
    "median_ns": ["med", "median"],
    "min_ns": ["min", "minimum"],
    "max_ns": ["max", "maximum"],
    "stddev_ns": ["stddev"],
}
_NUMERIC = re.compile(r"-?\d[\d.,\s'’eE+%]*")
_DIRECTIONS = {"h": "host", "d": "device", "a": "array", "p": "peer"}


def _bare(heading: str) -> tuple[str, str]:
    """A heading's name and unit: "Start (ns)", "Start(sec)" and "Start:ts_ns" all occur."""
    found = re.fullmatch(r"(.*?) ?(?:\((.*)\)|:(?:\w+_)?(\w+))?", heading)
    return (found[1], found[2] or found[3] or "") if found else (heading, "")


def _names(keys: list[str]) -> set[str]:
    return {_bare(key)[0] for key in keys}


def _is_trace(keys: list[str]) -> bool:
    return {"start", "duration", "grdx", "name"} <= _names(keys)


def _is_summary(keys: list[str]) -> bool:
    found = _names(keys)
    return {"total time", "instances", "name"} <= found and not found & {"category", "gridxyz", "range", "style"}


def find_tables(text: Text) -> list[Table]:
    """The tables that kpipe reads. Other reports' headers are found too, only to end the table before them."""
    every = text.tables(
        r"\([nuµm]?s(ec)?\)|\([km]?i?b\)|:\w+_ns|total time|grdx",
        lambda keys: len(keys) > 3 and all(re.match(r"[a-z]", key) for key in filter(None, keys)) and all(keys[:4]),
    )
    return [table for table in every if _is_trace(table.keys) or _is_summary(table.keys)]


class _Row:
    def __init__(self, cells: dict[str, str], factors: dict[str, float], numbers: Numbers, line: int) -> None:
        self.cells, self._factors, self._numbers, self.line = cells, factors, numbers, line

    def number(self, *headings: str, required: bool = False) -> float | None:
        heading = next((each for each in headings if each in self.cells), headings[0])
        token, factor = self.cells.get(heading, ""), self._factors.get(heading, 1)
        whole = factor == 1 and heading not in ("med", "median", "stddev")
        value = self._numbers.read(token, self.line, whole=whole)
        if value is None and (token or required):
            raise KpipeError(f"line {self.line}: {heading} is {token!r}, which is no number")
        return None if value is None else value * factor

    def integer(self, *headings: str, required: bool = False) -> int | None:
        value = self.number(*headings, required=required)
        if value is not None and abs(value) >= 2**62:
            raise KpipeError(f"line {self.line}: {headings[0]} is {value:g}, which is out of range")
        return None if value is None else round(value)


def _rows(table: Table, number_format: str | None) -> Iterator[_Row]:
    columns = [_bare(key) for key in table.keys]
    headings = [name for name, _ in columns]
    factors = {name: base_unit(unit)[1] for name, unit in columns}
    # Messages lie between the tables. A row has a number first, or where its times or counts should be.
    telling = [0, *(i for i, name in enumerate(headings) if name in ("start", "duration", "total time", "instances"))]
    rows = [
        (n, cells) for n, cells in table.rows() if any(_NUMERIC.fullmatch(cells[i]) for i in telling if i < len(cells))
    ]
    numbers = Numbers((cell for _, cells in rows for cell in cells), number_format, grouping=False)
    for line, cells in rows:
        if len(cells) <= max(*telling, headings.index("name")) or table.text.lines[line - 1].count('"') % 2:
            raise KpipeError(f"line {line} is cut short, so the file is truncated. Export it again.")
        if any(cells[len(headings) :]):
            raise KpipeError(f"line {line} has more cells than the header: a value with a separator lost its quotes")
        yield _Row(dict(zip(headings, cells, strict=False)), factors, numbers, line)


def _transfer(name: str) -> str:
    words = name.lower().strip("[]")
    if found := re.search(r"\b([hdap])[a-z]*?-?to-?([hdap])[a-z]*$", words):
        unified = "unified_" if "unified" in words else ""
        return f"{unified}{_DIRECTIONS[found[1]]}_to_{_DIRECTIONS[found[2]]}"
    return "memset" if "memset" in words else "copy"


class _Kernels(dict[str, int]):
    def __missing__(self, name: str) -> int:
        self[name] = names.kernel_id(name if name.startswith("_Z") else names.plain(name))
        return self[name]

    def rows(self) -> list[dict[str, Any]]:
        return [
            {
                "kernel_id": kernel_id,
                "name": names.demangle(name),
                "short_name": names.split(names.demangle(name))[0],
                "mangled_name": name if name.startswith("_Z") else None,
            }
            for kernel_id, name in {kernel_id: name for name, kernel_id in self.items()}.items()
        ]


def _activity(row: _Row, kernels: _Kernels, devices: dict[str, int]) -> dict[str, Any]:
    start = row.integer("start", required=True) or 0
    activity: dict[str, Any] = {
        "process": 0,
        "card": devices.setdefault(row.cells.get("device", ""), len(devices)),
        "stream": row.integer("strm"),
        "start_ns": start,
        "end_ns": start + max(0, row.integer("duration", required=True) or 0),
        "in_graph": False,
    }
    if row.cells.get("grdx"):
        shape = {column: row.integer(heading) for column, heading in zip(SHAPE_COLUMNS, _SHAPE_HEADINGS, strict=True)}
        if any(not 0 <= (size or 0) < 2**31 for size in shape.values()):
            raise KpipeError(f"line {row.line}: the grid or block is out of range")
        return activity | shape | {"kind": KERNEL, "kernel_id": kernels[row.cells["name"]]}
    memory = f"{row.cells.get('srcmemkd')} {row.cells.get('dstmemkd')}".lower()
    # Sizes are printed in MB to three places, so a small copy shows as 0: that is unknown, not nothing.
    size = row.integer("bytes") or None
    return activity | {
        "kind": TRANSFER,
        "transfer": _transfer(row.cells["name"]),
        "bytes": size,
        "pageable": "pageable" in memory,
    }


def read(tables: list[Table], facts: Facts, number_format: str | None) -> Facts:
    kernels = _Kernels()
    if traces := [table for table in tables if _is_trace(table.keys)]:
        devices: dict[str, int] = {}
        activities = [_activity(row, kernels, devices) for table in traces for row in _rows(table, number_format)]
        facts.write("activities", sorted(activities, key=lambda activity: activity["start_ns"]))
        facts.processes = [Process(None)]
        for device in devices:
            found = re.fullmatch(r"(.*?) ?\((\d+)\)", device)
            facts.cards.append(Card(found[1] or None, ordinal=int(found[2])) if found else Card(device or None))
    else:
        facts.kind = "summary"
        sums = [
            {"kernel_id": kernels[row.cells["name"]]}
            | {
                column: row.number(*headings)
                if column in ("median_ns", "stddev_ns")
                else row.integer(*headings, required=column in ("launches", "total_ns"))
                for column, headings in _SUM_HEADINGS.items()
            }
            for table in tables
            for row in _rows(table, number_format)
        ]
        facts.write("kernel_sums", sums)
    facts.write("names", kernels.rows())
    if not kernels:
        facts.findings.append(Finding("no_kernels", "warning", f"{facts.label} lists no kernels.", "Check the trace."))
    return facts
