"""`ncu --csv`: the raw page (a row for each launch) and the details page (a row for each metric)."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from itertools import compress

from kpipe import names
from kpipe.errors import KpipeError
from kpipe.readers.facts import SHAPE_COLUMNS, Card, Facts
from kpipe.readers.numbers import Numbers, base_unit
from kpipe.readers.text import Table, Text, key

# The details page prints labels. These are the ones that kpipe computes with, by label and base unit.
_LABELS = {
    ("duration", "ns"): "gpu__time_duration.sum",
    ("sm frequency", "hz"): "gpc__cycles_elapsed.avg.per_second",
    ("dram frequency", "hz"): "dram__cycles_elapsed.avg.per_second",
    ("memory frequency", "hz"): "dram__cycles_elapsed.avg.per_second",
    ("elapsed cycles", "cycle"): "gpc__cycles_elapsed.max",
    ("sm active cycles", "cycle"): "sm__cycles_active.avg",
    ("memory throughput", "byte/s"): "dram__bytes.sum.per_second",
    ("memory throughput", "%"): "gpu__compute_memory_throughput.avg.pct_of_peak_sustained_elapsed",
    ("dram throughput", "%"): "gpu__dram_throughput.avg.pct_of_peak_sustained_elapsed",
    ("sol dram", "%"): "gpu__dram_throughput.avg.pct_of_peak_sustained_elapsed",
    ("compute (sm) throughput", "%"): "sm__throughput.avg.pct_of_peak_sustained_elapsed",
    ("executed instructions", "inst"): "smsp__inst_executed.sum",
    ("# sms", "sm"): "launch__sm_count",
    ("grid size", ""): "launch__grid_size",
    ("block size", ""): "launch__block_size",
}
_DESCRIPTION = ["kernel name", "process id", "device", "cc", "grid size", "block size"]
_COUNTS = re.compile(r"\.sum$|^launch__(grid|block|thread)_|^device__|cycles_elapsed\.max$")
_NOT_A_VALUE = re.compile(r"|-|n/?a|\(!\) *\S+|nan|-?inf|no data|.*[a-z_]{2}.*", re.IGNORECASE)


@dataclass
class Launch:
    """One profiled launch, its values still as text."""

    name: str
    pid: str = ""
    device: str = ""
    capability: str = ""
    grid: str = ""
    block: str = ""
    mangled_name: str | None = None
    metrics: dict[tuple[str, str, str], int] = field(default_factory=dict)  # the line of each (metric, unit, value)


def find_tables(text: Text) -> list[Table]:
    return text.tables(r"kernel\s+name", lambda keys: "id" in keys and "kernel name" in keys)


def launches_in(tables: list[Table]) -> list[Launch]:
    return [launch for table in tables for launch in _launches(table)]


def _launches(table: Table) -> Iterator[Launch]:
    keys = table.keys
    position = {name: index for index, name in enumerate(keys)}
    details = "metric name" in position and "metric value" in position
    is_metric = ["__" in name or bool(re.fullmatch(r"\w+[._][\w.]+", name)) for name in keys]
    metrics = list(compress(range(len(keys)), is_metric))
    needed = position["metric value"] + 1 if details else metrics[-1] + 1 if metrics else 0
    if not needed:
        raise KpipeError("its ncu table has no metrics: export it with `ncu --import REPORT --csv --page raw`")
    # The row of units has no content when no metric has a unit.
    below = table.text.lines[table.header_line + 1 : table.header_line + 2]
    units = [""] * needed if below and re.fullmatch(r'["\s]*([,;\t|]["\s]*)+', below[0]) else None
    seen: dict[tuple[str, str, str], Launch] = {}
    headings = list(compress(keys, is_metric))

    for line, cells in table.rows():

        def cell(name: str, cells: list[str] = cells) -> str:
            return cells[position[name]] if position.get(name, len(cells)) < len(cells) else ""

        if not cell("id") and not details and not seen and len(cells) > metrics[0]:
            units = cells + [""] * needed
        if not re.fullmatch(r"\d[\d.,\s]*", cell("id")):
            continue  # the program's output, or ncu's own messages
        cut_short = table.is_unfinished(line) and (len(cells) < needed or table.text.lines[-1].count('"') % 2)
        if cut_short or (cell("kernel name") and not details and len(cells) < needed):
            raise KpipeError(f"line {line} is cut short, so the file is truncated. Export it again.")
        if not cell("kernel name"):
            continue
        if len(cells) <= needed and table.text.lines[line - 1].count('"') % 2:
            raise KpipeError(f"line {line} ends inside quotes, as if a line break was put into it. Export it again.")
        if any(cells[len(keys) :]):
            raise KpipeError(f"line {line} has more cells than the header: a value with a separator lost its quotes")
        identity = cell("id"), cell("process id"), cell("kernel name")
        if identity not in seen:
            name, pid, device, cc, grid, block = map(cell, _DESCRIPTION)
            seen[identity] = Launch(name, pid, device, cc, grid, block)
        if not details:
            if units is None:
                raise KpipeError(f"line {line}: the row of units below the header is missing")
            printed = zip(headings, compress(units, is_metric), compress(cells, is_metric), strict=False)
            seen[identity].metrics = dict.fromkeys(printed, line)
        elif cell("metric name"):
            seen[identity].metrics[cell("metric name"), cell("metric unit"), cell("metric value")] = line
    yield from seen.values()


@cache
def _metric(printed: str, printed_unit: str) -> tuple[str, str, float, bool]:
    """The metric's name, its base unit, the factor to that, and whether it is printed as a whole number."""
    unit, factor = base_unit(printed_unit)
    named = re.search(r"[\w.:]+__[\w.]+", printed)  # also inside "Label (name)"
    metric = named[0].lower() if named else _LABELS.get((key(printed), unit), printed)
    return metric, unit, factor, factor == 1 and bool(_COUNTS.search(metric))


_Value = tuple[str, float, str]  # metric, value, base unit


def _value(printed: str, printed_unit: str, token: str, line: int, numbers: Numbers) -> _Value | None:
    metric, unit, factor, whole = _metric(printed, printed_unit)
    token = token.partition(" (")[0] if token[:1].isdigit() else token  # instance values follow the total
    value = numbers.read(token, line, whole=whole)
    if value is not None:
        return metric, float(f"{value * factor:.15g}") if factor != 1 else value, unit
    if unit and not _NOT_A_VALUE.fullmatch(token):
        raise KpipeError(f"line {line}: {printed} is {token!r}, which is no number")
    return None


def _shape(launch: Launch, values: dict[str, float]) -> dict[str, float | None]:
    shape: list[float | None] = []
    for part, printed in ("grid", launch.grid), ("block", launch.block):
        sizes = re.findall(r"\d+", printed)
        shape += map(float, sizes) if len(sizes) == 3 else (values.get(f"launch__{part}_dim_{axis}") for axis in "xyz")
    if not all(0 <= (size or 0) < 2**31 for size in shape):
        raise KpipeError(f"the grid or block of {launch.name[:80]} is out of range")
    return {column: size and int(size) for column, size in zip(SHAPE_COLUMNS, shape, strict=True)}


def _card(launch: Launch, values: dict[str, float]) -> Card:
    def attribute(name: str) -> float:
        value = values.get(f"device__attribute_{name}", 0)
        return value if 0 < value < 2**31 else 0

    numbered = re.fullmatch(r"(\d{1,4})([.,]0+)?", launch.device)

    texts = {metric: token for metric, _, token in launch.metrics if metric == "device__attribute_display_name"}
    capability = launch.capability.replace(",", ".")
    if attribute("compute_capability_major"):
        capability = f"{attribute('compute_capability_major'):.0f}.{attribute('compute_capability_minor'):.0f}"
    return Card(
        name=texts.get("device__attribute_display_name") or (None if numbered else launch.device or None),
        ordinal=int(numbered[1] if numbered else attribute("device_index")),
        compute_capability=f"{float(capability):.1f}" if re.fullmatch(r"\d\d?(\.\d+)?", capability) else None,
        sm_count=int(attribute("multiprocessor_count") or min(values.get("launch__sm_count", 0), 2**20)) or None,
        max_clock_hz=attribute("clock_rate") * 1e3 or None,
        # kHz × 2 transfers a cycle × bits ÷ 8
        dram_bytes_per_s=attribute("memory_clock_rate") * 250 * attribute("global_memory_bus_width") or None,
        l2_bytes=int(attribute("l2_cache_size")) or None,
    )


def write_facts(launches: list[Launch], facts: Facts, number_format: str | None) -> Facts:
    if not launches:
        raise KpipeError("it holds no profiled kernel. `kpipe doctor --log FILE` explains ncu's output.")
    lines: dict[tuple[str, str, str], int] = {}  # most values recur from launch to launch
    for launch in reversed(launches):
        lines |= launch.metrics
    numbers = Numbers((token for _, _, token in lines), number_format)
    parsed = {printed: _value(*printed, line, numbers) for printed, line in lines.items()}
    facts.kind = "counters"
    kernels, profiles = {}, []
    counters: list[_Value] = []
    owners: list[int] = []
    for number, launch in enumerate(launches):
        # Where sections repeat a metric, the first counts.
        measured = {each[0]: each for each in filter(None, map(parsed.get, reversed(launch.metrics)))}
        values = {metric: each[1] for metric, each in measured.items()}
        counters += reversed(measured.values())
        owners += [number] * len(measured)
        mangled = launch.mangled_name or (launch.name if launch.name.startswith("_Z") else None)
        kernel_id = names.kernel_id(mangled or names.plain(launch.name))
        if kernel_id not in kernels:
            name = names.demangle(launch.name)
            kernels[kernel_id] = {"name": name, "short_name": names.split(name)[0], "mangled_name": mangled}
        card = _card(launch, values)
        index = next((i for i, known in enumerate(facts.cards) if known.ordinal == card.ordinal), len(facts.cards))
        facts.cards[index:] = facts.cards[index:] or [card]
        pid = int(re.sub(r"\D", "", launch.pid)[:18] or 0)
        profiles.append({"pid": pid, "card": index, "kernel_id": kernel_id} | _shape(launch, values))
    facts.write("names", [{"kernel_id": kernel_id} | named for kernel_id, named in kernels.items()])
    facts.write("profiles", profiles)
    columns = {column: [row[i] for row in counters] for i, column in enumerate(["metric", "value", "unit"])}
    facts.write("counters", columns | {"profile": owners})
    return facts
