"""What an nsys export says of the machine: clock, host, cards, ranks, and nsys's own warnings and power samples."""

import re
from datetime import UTC, datetime
from typing import Any

from kpipe.errors import Finding
from kpipe.readers.facts import Card, Facts, bus_address, card_uuid
from kpipe.readers.nsys_export import Export

_RANK_VARIABLES = ["RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK", "SLURM_PROCID"]
_NAMED_THREAD = 39
_HARMLESS = re.compile(
    r"No \w[\w ]* events collected|might have not been started correctly|Deep copy fields|CPU IP/backtrace"
    r"|Thread scheduling|context switch|Unable to collect CPU|Unified Memory|paranoid|Not all NVTX events"
    r"|nvtxDomainDestroy",
    re.IGNORECASE,
)


def pid_of(process: int) -> int:
    """A serialised id is 16 bits of machine, 24 of process and 24 of thread. `process` is the first two."""
    return process & 0xFFFFFF


def read_session(export: Export, facts: Facts) -> None:
    for row in export.records("TARGET_INFO_SESSION_START_TIME")[:1]:
        facts.epoch_ns = row.get("utcEpochNs")
        try:
            local = datetime.fromisoformat(row["localTime"]).replace(tzinfo=UTC).timestamp()
            facts.utc_offset_s = round((local - row["utcEpochNs"] / 1e9) / 900) * 900
        except (KeyError, TypeError, ValueError):
            pass
    for row in export.records("ANALYSIS_DETAILS")[:1]:
        facts.recorded_ns = row.get("duration")
    if export.has("TARGET_INFO_SYSTEM_ENV", "name", "value"):
        for (host,) in export.rows("SELECT value FROM TARGET_INFO_SYSTEM_ENV WHERE name = 'Hostname'"):
            facts.host = host
    for row in export.records("META_DATA_EXPORT") + export.records("EXPORT_META_DATA"):
        if row.get("name") == "EXPORT_PRODUCT_VERSION":
            facts.tool_version = row.get("value")


def _first(row: dict[str, Any], *spellings: str) -> Any:
    return next((row[name] for name in spellings if row.get(name) is not None), None)


def _card(row: dict[str, Any]) -> Card:
    major = _first(row, "computeMajor", "computeCapabilityMajor")
    minor = _first(row, "computeMinor", "computeCapabilityMinor")
    return Card(
        name=row.get("name"),
        chip=row.get("chipName") or None,
        uuid=card_uuid(row["uuid"]) if isinstance(row.get("uuid"), str) else None,
        bus=bus_address(str(row.get("busLocation"))),
        ordinal=_first(row, "cuDevice", "cudaId"),
        compute_capability=f"{major}.{minor or 0}" if major else None,
        sm_count=_first(row, "smCount", "numMultiprocessors") or None,
        max_clock_hz=_first(row, "clockRate", "coreClockRate") or None,
        dram_bytes_per_s=_first(row, "memoryBandwidth", "globalMemoryBandwidth") or None,
        l2_bytes=row.get("l2CacheSize") or None,
    )


class Cards:
    """The trace's cards. An event's deviceId is CUDA's ordinal in that process, not the id in TARGET_INFO_GPU."""

    def __init__(self, export: Export) -> None:
        rows = {_first(row, "id", "deviceId", "gpuId"): row for row in export.records("TARGET_INFO_GPU")}
        for row in export.records("TARGET_INFO_CUDA_GPU"):  # where exports before 2022 keep the specifications
            key = _first(row, "gpuId", "id", "deviceId", "cudaId")
            rows[key] = {name: value for name, value in row.items() if value is not None} | rows.get(key, {})
        # Windows also lists Intel's and Microsoft's adapters, all as CUDA device 0.
        self._by_id = {
            key: _card(row)
            for key, row in rows.items()
            if not re.search(r"Intel|Microsoft|AMD|Radeon", str(row.get("name")))
        }
        if all(card.bus for card in self._by_id.values()):
            for index, card in enumerate(sorted(self._by_id.values(), key=lambda card: card.bus or "")):
                card.index = index
        self._unlisted: dict[int, Card] = {}
        self._mapped = {
            (row.get("pid"), row.get("cudaId")): row.get("gpuId") for row in export.records("TARGET_INFO_CUDA_DEVICE")
        }

    @property
    def listed(self) -> list[Card]:
        return list(self._by_id.values())

    def of(self, pid: int, ordinal: int) -> Card:
        if card := self._by_id.get(self._mapped.get((pid, ordinal), "unmapped")):
            return card
        by_ordinal = [card for card in self.listed if card.ordinal == ordinal]
        if by_ordinal:
            return max(by_ordinal, key=lambda card: card.sm_count or 0)
        if len(self.listed) == 1 and ordinal == 0:
            return self.listed[0]
        if ordinal in self._by_id and all(card.ordinal is None for card in self.listed):
            return self._by_id[ordinal]
        return self._unlisted.setdefault(ordinal, Card(ordinal=ordinal))


def card_number(facts: Facts, card: Card) -> int:
    if not any(known is card for known in facts.cards):
        facts.cards.append(card)
    return next(number for number, known in enumerate(facts.cards) if known is card)


def ranks(export: Export, working: list[int]) -> dict[int, int]:
    """The launcher's rank for those of the processes with GPU work whose rank the trace tells."""
    found: dict[int, int] = {}
    if export.has("MPI_RANKS", "globalTid", "rank"):
        found |= dict(export.rows("SELECT globalTid >> 24, rank FROM MPI_RANKS"))
    if export.has("NVTX_EVENTS", "eventType", "text", "globalTid") and not found:
        query = f"SELECT globalTid >> 24, text FROM NVTX_EVENTS WHERE eventType = {_NAMED_THREAD}"
        for process, text in export.rows(query):
            if named := re.fullmatch(r"MPI Rank (\d{1,9})", str(text)):
                found[process] = int(named[1])
    if len(working) == 1 and not found:
        environment = ""
        for table, name in ("META_DATA_CAPTURE", "%ENVIRONMENT_VARIABLE"), ("TARGET_INFO_SYSTEM_ENV", "DeviceEnv%"):
            if export.has(table, "name", "value"):
                rows = export.rows(f"SELECT value FROM {table} WHERE name LIKE '{name}'")
                environment += "".join(f";{value};" for (value,) in rows)
        for variable in _RANK_VARIABLES:
            if named := re.search(rf';{variable}="?(\d{{1,9}})"?;', environment):
                return {working[0]: int(named[1])}
    return found


def autograd_threads(export: Export) -> list[int]:
    if not (export.has("ThreadNames", "nameId", "globalTid") and export.has("StringIds")):
        return []
    query = "SELECT globalTid FROM ThreadNames JOIN StringIds ON id = nameId WHERE value LIKE 'pt_autograd%'"
    return [thread for (thread,) in export.rows(query) if thread is not None]


def warnings(export: Export, working: list[int]) -> list[Finding]:
    """nsys's warnings and errors, once each. Helper processes that never use the GPU always raise several."""
    if not export.has("DIAGNOSTIC_EVENT", "severity", "text", "globalPid"):
        return []
    texts: dict[str, str] = {}
    for text, serial in export.rows("SELECT text, globalPid FROM DIAGNOSTIC_EVENT WHERE severity IN (2, 3)"):
        from_helper = working and serial is not None and pid_of(serial >> 24) and serial >> 24 not in working
        if not from_helper and not _HARMLESS.search(str(text)):
            message = " ".join(str(text).split())[:400]
            texts.setdefault(re.sub(r"\d+", "", message), message)
    return [Finding("nsys_warning", "warning", f"nsys: {text}") for text in texts.values()]


def read_power(export: Export, facts: Facts, cards: Cards) -> None:
    """The samples of nsys's nvml_metrics plugin: NVML's instant power, in whole watts."""
    needed = "GENERIC_EVENTS", "GENERIC_EVENT_DATA", "GENERIC_EVENT_TYPES", "GENERIC_EVENT_TYPE_FIELDS", "StringIds"
    if not all(map(export.has, needed)) or not export.has("GENERIC_EVENT_TYPES", "nameId"):
        return
    fields = export.rows(
        "SELECT typeId, fieldIdx, value FROM GENERIC_EVENT_TYPE_FIELDS JOIN StringIds ON id = fieldNameId "
        "WHERE value IN ('Power', 'Temperature') ORDER BY typeId"
    )
    types = sorted({type_id for type_id, _, name in fields if name == "Power"})
    # The plugin makes one event type for each card, in NVML's order, and names the cards in that order too.
    titles = export.rows("SELECT value FROM StringIds WHERE value GLOB 'GPU (*:*:*.* - *)' ORDER BY id")
    if not types or len(titles) != len(types):
        return
    rows = []
    for type_id, (title,) in zip(types, titles, strict=True):
        bus, _, name = title[5:-1].partition(" - ")
        card = next((card for card in cards.listed if card.bus == bus_address(bus)), Card(name, bus=bus_address(bus)))
        number = card_number(facts, card)
        for index, field in ((index, field) for owner, index, field in fields if owner == type_id):
            samples = export.rows(
                "SELECT timestamp, coalesce(uintVal, intVal, floatVal, doubleVal) FROM GENERIC_EVENTS JOIN "
                f"GENERIC_EVENT_DATA USING (genericEventId) WHERE typeId = {type_id} AND fieldIdx = {index} ORDER BY 1"
            )
            signal = "instant_power_w" if field == "Power" else "temperature_c"
            rows += [{"card": number, "time_ns": time, "signal": signal, "value": value} for time, value in samples]
    facts.power_clock = "trace"
    facts.write("power", rows)
