"""Power logs: kpipe's own, `nvidia-smi --query-gpu --format=csv`, and `nvidia-smi dmon`."""

import re
from collections import Counter
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import lru_cache
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from kpipe.errors import Finding, KpipeError
from kpipe.readers.facts import Card, Facts, bus_address, card_uuid
from kpipe.readers.numbers import Numbers
from kpipe.readers.text import Table, Text

_OWN_COLUMNS = ["unix_ns", "gpu_uuid", "signal", "value"]
_POWER_SIGNALS = "power_w", "energy_j"  # how their names end
_SMI_SIGNALS = {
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
_DMON_SIGNALS = {"pwr": "average_power_w", "gtemp": "temperature_c", "temp": "temperature_c", "pclk": "sm_clock_mhz"}
_UNAVAILABLE = re.compile(r"|-|\[.*\]|n/?a|nan|null|#n/a|err!|not supported", re.IGNORECASE)
_TIMESTAMP = re.compile(
    r"(\d{4})[-/.]?(\d\d?)[-/.]?(\d\d?)[ T]+(\d\d?):(\d\d):(\d\d)(?:[.,](\d{1,9}))? ?(Z|[-+]\d\d:?\d\d)?", re.IGNORECASE
)
_NO_TIMES = (
    "it has no timestamps, so its energy is unknown. Give the seconds between readings with --power-interval "
    "(nvidia-smi's default is 1) and, to lay it over a trace, when it began on the trace's clock with --power-offset."
)


@dataclass
class _Log:
    cards: dict[object, Card] = field(default_factory=dict)
    rows: list[tuple[int, int, str, float]] = field(default_factory=list)

    def card(self, key: object, **known: object) -> int:
        if key not in self.cards:
            self.cards[key] = Card(**known)  # type: ignore[arg-type]
        return list(self.cards).index(key)

    def finish(self, facts: Facts) -> Facts:
        if not any(signal.endswith(_POWER_SIGNALS) for _, _, signal, _ in self.rows):
            raise KpipeError("this power log has no power reading: the card or driver gave none, or it was cut short")
        facts.kind, facts.cards = "power", list(self.cards.values())
        columns = ["card", "time_ns", "signal", "value"]
        facts.write("power", {column: [row[i] for row in self.rows] for i, column in enumerate(columns)})
        return facts


def _field(heading: str) -> str:
    return re.sub(r" ?[\[(].*", "", heading)


def find_own(text: Text) -> list[Table]:
    return text.tables("unix_ns", lambda keys: set(_OWN_COLUMNS) <= set(keys))


def find_smi(text: Text) -> list[Table]:
    return text.tables(r"power\.draw", lambda keys: any(_field(key).startswith("power.draw") for key in keys))


def dmon_headings(text: Text) -> list[str] | None:
    for line in text.lines:
        if "#" in line and re.match(r"\W*#.*\bgpu\b.*\bpwr\b", line, re.IGNORECASE):
            return re.findall(r"\w+", line.lower())
    return None


def _skipped(facts: Facts, lines: list[int]) -> None:
    if lines:
        message = (
            f"{len(lines):,} lines of {facts.label} are not readings and were skipped, the first at line {lines[0]}."
        )
        facts.findings.append(Finding("power_lines_skipped", "info", message, "Check them if the log was edited."))


def _is_cut(table: Table, line: int, last: str, previous: str) -> bool:
    """A logger that was killed leaves half a line, and half of 690.25 is still a number: compare it with the last."""

    def form(cell: str) -> str:
        return re.sub(r"\d", "0", re.sub(r"^\d+", "", cell))

    shorter = len(form(last)) < len(form(previous)) or (not form(last) and len(last) < len(previous))
    return table.is_unfinished(line) and shorter


def read_pristine(path: Path, facts: Facts) -> Facts | None:
    """kpipe's own log exactly as it was written, twenty times faster. None for anything else."""
    types = dict(zip(_OWN_COLUMNS, [pa.int64(), pa.string(), pa.string(), pa.float64()], strict=True))
    with path.open("rb") as file:
        if file.readline(99) != ",".join(_OWN_COLUMNS).encode() + b"\n" or not file.seek(-1, 2) or file.read() != b"\n":
            return None
        file.seek(0)
        try:
            rows = pyarrow.csv.read_csv(
                file, convert_options=pyarrow.csv.ConvertOptions(column_types=types, null_values=[])
            )
        except pa.ArrowInvalid:
            return None
    times, values = rows["unix_ns"].to_numpy(), rows["value"].to_numpy()
    cards, signals = rows["gpu_uuid"].combine_chunks().dictionary_encode(), rows["signal"].unique().to_pylist()
    uuids = cards.dictionary.to_pylist()
    if not (
        any(signal.endswith(_POWER_SIGNALS) for signal in signals)
        and all(re.fullmatch(r"[a-z0-9_]+", signal) for signal in signals)
        and uuids == list(map(card_uuid, uuids))
        and np.isfinite(values).all()
        and 1e18 <= times.min() <= times.max() < 5e18
    ):
        return None
    facts.kind, facts.cards = "power", [Card(uuid=uuid) for uuid in uuids]
    facts.write("power", {"card": cards.indices, "time_ns": times, "signal": rows["signal"], "value": values})
    return facts


def read_own(tables: list[Table], facts: Facts, number_format: str | None) -> Facts:
    log, skipped = _Log(), []
    for table in tables:
        columns = [table.keys.index(name) for name in _OWN_COLUMNS]
        rows, previous = [], dict[str, str]()
        for line, cells in table.rows():
            if len(cells) > max(columns) and cells[columns[0]][:1].isdigit():
                stamp, uuid, signal, token = (cells[column] for column in columns)
                if any(cells[len(table.headings) :]):
                    raise KpipeError(f"line {line} has more cells than the header")
                if not _is_cut(table, line, token, previous.get(signal, "")):
                    rows.append((line, stamp, uuid, signal.lower(), token))
                previous[signal] = token
            elif not table.is_unfinished(line):
                skipped.append(line)
        numbers = Numbers((row[-1] for row in rows), number_format, grouping=False)
        cards = {
            uuid: log.card(card_uuid(uuid), uuid=card_uuid(uuid)) for uuid in dict.fromkeys(row[2] for row in rows)
        }
        for line, stamp, uuid, signal, token in rows:
            if not re.fullmatch(
                r"[1-4]\d{18}", stamp := stamp if stamp.isdigit() else re.sub(r"[ ,.'\u00a0]", "", stamp)
            ):
                raise KpipeError(
                    f"line {line}: unix_ns is {stamp!r}, not a time in whole nanoseconds. "
                    "A spreadsheet rounds such numbers: use the log as it was written."
                )
            if (value := numbers.read(token, line)) is not None:
                log.rows.append((cards[uuid], int(stamp), signal, value))
            elif not _UNAVAILABLE.fullmatch(token):
                raise KpipeError(f"line {line}: {signal} is {token!r}, which is no number")
    _skipped(facts, skipped)
    return log.finish(facts)


@lru_cache(maxsize=64)
def _timestamp(text: str) -> tuple[int, bool] | None:
    """Nanoseconds since 1970, and whether the text says its zone."""
    found = _TIMESTAMP.fullmatch(text)
    if not found:
        return None
    year, month, day, hour, minute, second = map(int, found.groups()[:6])
    try:
        seconds = int(datetime(year, month, day, hour, minute, second, tzinfo=UTC).timestamp())
    except ValueError:
        return None
    if zone := (found[8] or "Z").upper().removeprefix("Z"):
        seconds -= int(f"{zone[0]}1") * (int(zone[1:3]) * 3600 + int(zone[-2:]) * 60)
    return (seconds * 10**9 + int((found[7] or "").ljust(9, "0")), bool(found[8])) if 0 < seconds < 2**32 else None


def _cards_taking_turns(times: list[int], watts: list[float]) -> int:
    """How many cards a log with no card column holds. nvidia-smi prints them in a burst, then sleeps."""
    gaps = [later - earlier for earlier, later in pairwise(times)]
    for cards in range(2, min(17, len(gaps) // 2 + 1)):
        rounds = [gaps[start : start + cards] for start in range(0, len(gaps) - cards + 1, cards)]
        if sum(each[-1] > 2 * max(each[:-1]) for each in rounds) >= 0.9 * len(rounds):
            return cards
    # Polled too fast to show bursts: then a reading still resembles the one a round earlier far more than the last.
    change = [sum(abs(a - b) for a, b in zip(watts, watts[lag:], strict=False)) for lag in range(17)]
    return next((n for n in range(2, min(17, len(watts) // 8)) if change[n] < 0.3 * min(change[1:n])), 1)


def read_smi(tables: list[Table], facts: Facts, number_format: str | None, interval_s: float | None) -> Facts:
    records: list[tuple[int, dict[str, str]]] = []
    skipped = []
    for table in tables:
        fields, previous = [_field(key) for key in table.keys], ""
        while not fields[-1]:
            fields.pop()
        for line, cells in table.rows():
            if any(cells[len(fields) :]) and re.match(r"\d", cells[0]):
                raise KpipeError(
                    f"line {line} has more cells than the header: a value with a separator lost its quotes"
                )
            if len(cells) >= len(fields) and any(cell[:1].isdigit() for cell in cells):
                if not _is_cut(table, line, cells[len(fields) - 1], previous):
                    records.append((line, dict(zip(fields, cells, strict=False))))
                previous = cells[len(fields) - 1]
            elif not table.is_unfinished(line):
                skipped.append(line)
    _skipped(facts, skipped)
    return _read_records(records, _SMI_SIGNALS, facts, number_format, interval_s)


def read_dmon(text: Text, headings: list[str], facts: Facts, interval_s: float | None) -> Facts:
    records = []
    for line, content in enumerate(text.lines, 1):
        cells = re.findall(r"[^\s,;\"]+", content)
        if len(cells) == len(headings) and cells[0][0].isdigit():
            record = dict(zip(headings, cells, strict=True))
            records.append((line, record | {"index": record["gpu"]}))
    if "time" in headings:
        day, previous = 1, ""
        for _, record in records:
            day += record["time"] < previous
            previous = record["time"]
            record["timestamp"] = f"{record.get('date', f'200001{day:02}')} {record['time']}"
    _read_records(records, _DMON_SIGNALS, facts, "point", interval_s)
    if "time" in headings and "date" not in headings:
        facts.power_clock = "day"
    return facts


def _times(records: list[tuple[int, dict[str, str]]], facts: Facts) -> list[int]:
    times = []
    for line, record in records:
        if (stamp := _timestamp(record["timestamp"])) is None:
            raise KpipeError(
                f"line {line}: the timestamp {record['timestamp']!r} is not in nvidia-smi's form, 2026/01/31 "
                "12:00:00.000. A spreadsheet may have changed it: use the log as it was written, or --power-interval."
            )
        times.append(stamp[0])
        facts.power_clock = "unix" if stamp[1] else "local"
    return times


def _spread(times: list[int]) -> list[int]:
    """Stamps in whole seconds: a reading lies somewhere in its second, and several may share one."""
    if any(time % 10**9 for time in times):
        return times
    sharing, seen = Counter(times), Counter[int]()
    spread = []
    for time in times:
        spread.append(time + round((seen[time] + 0.5) / sharing[time] * 1e9))
        seen[time] += 1
    return spread


def _read_records(
    records: list[tuple[int, dict[str, str]]],
    signals: dict[str, str],
    facts: Facts,
    number_format: str | None,
    interval_s: float | None,
) -> Facts:
    def token(text: str) -> str:
        return re.sub(r"\s*(w|mhz|c)$", "", text, flags=re.IGNORECASE)

    numbers = Numbers((token(r[n]) for _, r in records for n in r if n in signals), number_format, grouping=False)
    readings: list[dict[str, float]] = []
    for line, record in records:
        readings.append({})
        for name, signal in signals.items():
            if not _UNAVAILABLE.fullmatch(text := record.get(name, "")):
                hexadecimal = re.fullmatch(r"0x[0-9a-f]{1,16}", text, re.IGNORECASE)
                value = int(text, 16) if hexadecimal else numbers.read(token(text), line, whole="clock" in signal)
                if value is None or value < 0:
                    raise KpipeError(f"line {line}: {name} is {text!r}, which is no reading")
                readings[-1][signal] = float(value)

    timed = interval_s is None and all("timestamp" in record for _, record in records)
    if not timed and interval_s is None:
        raise KpipeError(_NO_TIMES)
    times = _times(records, facts) if timed else [0] * len(records)
    if len(times) > 2 and times[0] > times[-1] and times == sorted(times, reverse=True):  # sorted newest first
        records, readings, times = records[::-1], readings[::-1], times[::-1]
    watts = [reading.get("instant_power_w", reading.get("average_power_w", 0)) for reading in readings]
    named = any(name in record for _, record in records[:1] for name in ("uuid", "gpu_uuid", "index", "pci.bus_id"))
    turns = 1 if named else _cards_taking_turns(times, watts)
    if turns > 1:
        message = f"{facts.label} names no card; its rows come in rounds, and were read as cards 0 to {turns - 1}."
        facts.findings.append(Finding("power_cards_inferred", "info", message, "Add `uuid` to --query-gpu."))

    log, by_card = _Log(), dict[int, list[int]]()
    for position, (_, record) in enumerate(records):
        uuid, bus = card_uuid(record.get("uuid", record.get("gpu_uuid"))), bus_address(record.get("pci.bus_id"))
        index = int(record["index"]) if re.fullmatch(r"\d{1,4}", record.get("index", "")) else None
        index = position % turns if turns > 1 else index
        card = log.card(uuid or bus or index, uuid=uuid, bus=bus, index=index, name=record.get("name"))
        by_card.setdefault(card, []).append(position)
    for card, positions in by_card.items():
        stamps = _spread([times[position] for position in positions])
        if interval_s is not None:
            stamps, facts.power_clock = [round(turn * interval_s * 1e9) for turn in range(len(positions))], "log"
        for stamp, position in zip(stamps, positions, strict=True):
            log.rows += [(card, stamp, signal, value) for signal, value in readings[position].items()]
    return log.finish(facts)
