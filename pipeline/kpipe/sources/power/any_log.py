"""A power log in CSV from someone's own script, with headings of their choice, or from nvidia-smi with no header."""

import re
import statistics
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

from kpipe.core.errors import KpipeError
from kpipe.core.options import Options
from kpipe.facts.builder import FactsBuilder
from kpipe.sources import text
from kpipe.sources.numbers import Numbers
from kpipe.sources.power import common, records, roles, timestamps
from kpipe.sources.power.records import Record
from kpipe.sources.power.roles import Column
from kpipe.sources.source import InputFile, Source

_HINT = r"power|watt|pwr|[_(\[ ][mk]?w\b"
_BARE_ROW = re.compile(
    r'"?\d{4}/\d\d/\d\d \d\d:\d\d:[\d.]+"?[,;\t]|.*[,;\t] ?"?\d+[.,]\d\d W\b| ?"?\d+[.,]\d\d W\b', re.IGNORECASE
)
_UNIT = re.compile(r"[(\[]?[mk]?W[)\]]?")
_LINES_SEARCHED = 200
_SECONDS_IN = {"min": 60, "s": 1, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}
_MOST_WATTS = 3000  # no GPU draws this much
_LONGEST_LOG_S = 10**8
_SPREADSHEET_DAYS = (36_526, 73_051)  # its numbers for the years 2000 to 2099
_HOUR_IN_DAYS = 1 / 24


def _is_row(cells: Sequence[str]) -> bool:
    return any(re.match(r"-?\d", cell) for cell in cells)


def _table(file: InputFile) -> text.Table | None:
    """Return the log's table, with empty headings if it has no header."""
    lines = [(index, line) for index, line in enumerate(file.text.lines[:_LINES_SEARCHED]) if line.strip(' ,;\t"')]
    for (index, line), (next_index, following) in pairwise(lines):
        separator = text.likely_separator(line)
        cells, below = text.cells(line, separator), text.cells(following, separator)
        if len(cells) != len(below):
            continue
        if any(_UNIT.fullmatch(cell) for cell in below) and not _is_row(below):  # the units have a row of their own
            keys = [text.key(" ".join(parts)) for parts in zip(cells, below, strict=True)]
            return text.Table(file.text, next_index, separator, keys, len(file.text.lines))
        if not _is_row(below):
            continue
        if not _is_row(cells) and (file.options.power_columns or re.search(_HINT, line, re.IGNORECASE)):
            return text.Table(file.text, index, separator, list(map(text.key, cells)), len(file.text.lines))
        if _is_row(cells) and (file.options.power_columns or _BARE_ROW.match(line)):
            return text.Table(file.text, index - 1, separator, [""] * len(cells), len(file.text.lines))
    return None


def _rows(table: text.Table, builder: FactsBuilder) -> dict[int, list[str]]:
    """Return the cells of each whole row by its line number."""
    rows: dict[int, list[str]] = {}
    skipped, width, previous = [], len(table.keys), ""
    for line, cells in table.rows():
        if any(cells[width:]) and re.match(r"\d", cells[0]):
            raise text.too_many_cells(line)
        if len(cells) >= width and _is_row(cells):
            if not (table.is_unfinished(line) and common.is_cut_off(cells[width - 1], previous)):
                rows[line] = cells
            previous = cells[width - 1]
        elif not table.is_unfinished(line) and list(map(text.key, cells)) != table.keys:
            skipped.append(line)
    common.report_skipped(builder, skipped)
    return rows


def _elapsed_ns(time: Column, lines: Sequence[int], columns: Sequence[Column], options: Options) -> list[int]:
    """Read times that are plain numbers. Without a unit, only fractions or steps of one are taken for seconds."""
    numbers, values = Numbers(time.cells, options.number_format, grouping=False), []
    for line, cell in zip(lines, time.cells, strict=True):
        value = numbers.read(cell, line)
        if value is None:
            raise KpipeError(f"line {line}: the time is {cell!r}, which is no number")
        values.append(value)
    span = max(values) - min(values)
    interval = span / max(1, len(set(values)) - 1)
    if not time.unit("time") and _SPREADSHEET_DAYS[0] <= values[0] < _SPREADSHEET_DAYS[1] and interval < _HOUR_IN_DAYS:
        problem = "its times may be seconds, or a spreadsheet's dates, which must be saved with the year first"
        raise roles.unclear(problem, columns, f"time={time.number}:s")
    is_fine = interval < 1.5 or (span / len(values) < 10 and any(each % 1 for each in values))
    unit = time.unit("time") or ("s" if is_fine else None)
    if unit is None or max(map(abs, values)) * _SECONDS_IN[unit] > _LONGEST_LOG_S:
        raise roles.unclear("the unit of its times is not stated", columns, f"time={time.number}:ms")
    return [round(value * _SECONDS_IN[unit] * 1e9) for value in values]


def _stamps(time: Column, columns: Sequence[Column]) -> Sequence[str] | None:
    """Return each row's timestamp, with its date if that has a column of its own. None is for mere numbers."""
    if timestamps.TIME_OF_DAY.fullmatch(time.cells[0]):
        for dates in (each.cells for each in columns if timestamps.parse(f"{each.cells[0]} {time.cells[0]}")):
            return [f"{date} {of_day}" for date, of_day in zip(dates, time.cells, strict=True)]
    return time.cells if ":" in time.cells[0] or timestamps.parse(time.cells[0]) else None


def _gpu_cells(gpu: Column | None, power: Sequence[Column], position: int, count: int) -> list[dict[str, str]]:
    """Return for each row the field that names its GPU, as nvidia-smi would call it."""
    if len(power) > 1:
        return [{"index": re.findall(r"\d{1,4}", power[position].heading)[0]}] * count
    if gpu is None:
        return [{}] * count
    if gpu.cells[0].upper().startswith("GPU-"):
        return [{"uuid": cell} for cell in gpu.cells]
    names = list(Counter(gpu.cells))
    numbers = [re.findall(r"\d+", name) for name in names]
    has_numbers = all(len(each) == 1 for each in numbers) and len({each[0] for each in numbers}) == len(names)
    indices = {name: numbers[order][0] if has_numbers else str(order) for order, name in enumerate(names)}
    return [{"index": indices[cell]} for cell in gpu.cells]


def _check_watts(found: Sequence[Record], power: Column, columns: Sequence[Column]) -> None:
    watts = [value for record in found for value in record.readings.values()]
    if watts and not power.unit("power") and statistics.median(watts) > _MOST_WATTS:
        raise roles.unclear("its power has no unit, and is too high for watts", columns, f"power={power.number}:mW")


def _read(file: InputFile, builder: FactsBuilder) -> None:
    table, given = _table(file), file.options.power_columns
    rows = _rows(table, builder) if table else {}
    if not table or not rows:
        raise KpipeError("this power log has no whole row")
    columns = [
        Column(index + 1, key, [cells[index] for cells in rows.values()]) for index, key in enumerate(table.keys)
    ]
    power, gpu = roles.power(columns, given), roles.gpu(columns, given)
    if not (gpu and gpu.cells[0].upper().startswith("GPU-")):
        common.check_one_host({column.heading: column.cells for column in columns if column != gpu})
    time = roles.time(columns, given) if file.options.power_interval_s is None else None
    stamps = _stamps(time, columns) if time else None
    elapsed = _elapsed_ns(time, list(rows), columns, file.options) if time and not stamps else None
    found = []
    for position, column in enumerate(power):
        names, units = _gpu_cells(gpu, power, position, len(rows)), {"power": column.unit("power") or "w"}
        for row, line in enumerate(rows):
            cells = {"power": column.cells[row]} | names[row] | ({"timestamp": stamps[row]} if stamps else {})
            found.append(Record(line, cells, units, elapsed[row] if elapsed else 0))
    records.read_values(found, {"power": "average_power_w"}, file.options.number_format)
    _check_watts(found, power[0], columns)
    records.write(found, file.options, builder, has_elapsed_times=elapsed is not None)
    if "power" not in given:
        builder.report(
            "power_column_chosen", columns=", ".join(each.heading or f"column {each.number}" for each in power)
        )


SOURCE = Source("power logs in CSV", lambda file: _table(file) is not None, _read)
