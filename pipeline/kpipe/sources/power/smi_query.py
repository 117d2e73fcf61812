"""The output of `nvidia-smi --query-gpu=… --format=csv`."""

import re

from kpipe.facts.builder import FactsBuilder
from kpipe.sources import text
from kpipe.sources.power import common, records
from kpipe.sources.power.records import Record
from kpipe.sources.source import InputFile, Source

# kpipe's signal for each of nvidia-smi's fields.
_SIGNALS = {
    "power.draw": "average_power_w",
    "power.draw.average": "average_power_w",
    "power.draw.instant": "instant_power_w",
    "power.limit": "power_limit_w",
    "enforced.power.limit": "power_limit_w",
    "clocks.current.sm": "sm_clock_mhz",
    "clocks.sm": "sm_clock_mhz",
    "temperature.gpu": "temperature_c",
    "clocks_event_reasons.active": "clock_events",
    "clocks_throttle_reasons.active": "clock_events",
}


def _field_and_unit(heading: str) -> tuple[str, str]:
    name, _, unit = heading.replace("(", "[").partition("[")
    return name.strip(), unit.strip(" ])")


def _tables(file: InputFile) -> list[text.Table]:
    return file.text.tables(r"power\.draw", lambda keys: any(key.startswith("power.draw") for key in keys))


def _read(file: InputFile, builder: FactsBuilder) -> None:
    found, skipped = [], []
    for table in _tables(file):
        headings = [_field_and_unit(key) for key in table.keys]
        while not headings[-1][0]:  # a spreadsheet pads rows with empty cells
            headings.pop()
        fields, units, previous = [name for name, _ in headings], dict(headings), ""
        for line, cells in table.rows():
            if any(cells[len(fields) :]) and re.match(r"\d", cells[0]):
                raise text.too_many_cells(line)
            if len(cells) >= len(fields) and any(cell[:1].isdigit() for cell in cells):
                last = cells[len(fields) - 1]
                if not (table.is_unfinished(line) and common.is_cut_off(last, previous)):
                    found.append(Record(line, dict(zip(fields, cells, strict=False)), units))
                previous = last
            elif not table.is_unfinished(line):
                skipped.append(line)
    common.report_skipped(builder, skipped)
    if found and not found[0].cells.keys() & {"uuid", "gpu_uuid"}:
        common.check_one_host({name: [record.cells.get(name, "") for record in found] for name in found[0].cells})
    records.read_values(found, _SIGNALS, file.options.number_format)
    records.write(found, file.options, builder)


def _is_query(file: InputFile) -> bool:
    """Say whether a file has nvidia-smi's own header. A script may have kept `power.draw`, and put its own time."""
    tables = _tables(file)
    if not tables or file.options.power_columns:
        return False
    return "timestamp" in tables[0].keys or not any(re.search("time|date|elapsed", key) for key in tables[0].keys)


SOURCE = Source("nvidia-smi --query-gpu", _is_query, _read)
