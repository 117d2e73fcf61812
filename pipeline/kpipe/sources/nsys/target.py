"""Reads what an nsys export says of the machine: its clock and name, the ranks, and nsys's warnings
and power samples.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime

from kpipe.facts.builder import FactsBuilder
from kpipe.facts.model import Facts
from kpipe.sources.nsys.export import Export
from kpipe.sources.nsys.identities import Identities, last_part, serial_of

_RANK_VARIABLES = ["RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK", "SLURM_PROCID"]
_SIZE_VARIABLES = ["WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE"]
_THREAD_NAME_EVENT = 39  # nsys's NVTX event type
_WARNING, _ERROR = 2, 3  # nsys's severities
_ZONE_STEP_S = 900  # time zones differ from UTC by multiples of a quarter of an hour
_EVENTS_WITHOUT_ROWS = 1000  # in 19 whole traces there were at most about 620 for a process
_LONGEST_WARNING = 400
_HARMLESS = re.compile(
    r"No \w[\w ]* events collected|might have not been started correctly|Deep copy fields|CPU IP/backtrace"
    r"|Thread scheduling|context switch|Unable to collect CPU|Unified Memory|paranoid|Not all NVTX events"
    r"|nvtxDomainDestroy|annotations were discarded because they contained at least one invalid string",
    re.IGNORECASE,
)
_PLUGIN_SIGNALS = {"Power": "instant_power_w", "Temperature": "temperature_c"}


def read_session(export: Export, facts: Facts) -> None:
    """Note when, where, for how long and by which nsys the trace was recorded."""
    for row in export.rows("TARGET_INFO_SESSION_START_TIME")[:1]:
        facts.epoch_ns = row.get("utcEpochNs")
        with suppress(KeyError, TypeError, ValueError):
            local_s = datetime.fromisoformat(row["localTime"]).replace(tzinfo=UTC).timestamp()
            facts.utc_offset_s = round((local_s - row["utcEpochNs"] / 1e9) / _ZONE_STEP_S) * _ZONE_STEP_S
    for row in export.rows("ANALYSIS_DETAILS")[:1]:
        facts.recorded_ns = row.get("duration")
    if export.has("TARGET_INFO_SYSTEM_ENV", "name", "value"):
        for (host,) in export.tuples("SELECT value FROM TARGET_INFO_SYSTEM_ENV WHERE name = 'Hostname'"):
            facts.host = host
    for row in export.rows("META_DATA_EXPORT") + export.rows("EXPORT_META_DATA"):
        if row.get("name") == "EXPORT_PRODUCT_VERSION":
            facts.tool_version = row.get("value")


def _ranks_from_mpi(export: Export) -> dict[int, int]:
    ranks = {}
    if export.has("MPI_RANKS", "globalTid", "rank"):
        ranks = dict(export.tuples("SELECT globalTid >> 24, rank FROM MPI_RANKS"))
    if not ranks and export.has("NVTX_EVENTS", "eventType", "text", "globalTid"):
        query = f"SELECT globalTid >> 24, text FROM NVTX_EVENTS WHERE eventType = {_THREAD_NAME_EVENT}"
        for serial, thread_name in export.tuples(query):
            if named := re.fullmatch(r"MPI Rank (\d{1,9})", str(thread_name)):
                ranks[serial] = int(named[1])
    return ranks


def _from_environment(export: Export, variables: Sequence[str]) -> int | None:
    """Return the number in the first of these variables that the traced program had."""
    environment = ""
    for table, name in ("META_DATA_CAPTURE", "%ENVIRONMENT_VARIABLE"), ("TARGET_INFO_SYSTEM_ENV", "DeviceEnv%"):
        if export.has(table, "name", "value"):
            for (value,) in export.tuples(f"SELECT value FROM {table} WHERE name LIKE '{name}'"):
                environment += f";{value};"
    for variable in variables:
        if named := re.search(rf';{variable}="?(\d{{1,9}})"?;', environment):
            return int(named[1])
    return None


def _threads_named(export: Export, prefix: str) -> list[int]:
    if not (export.has("ThreadNames", "nameId", "globalTid") and export.has("StringIds")):
        return []
    query = f"SELECT globalTid FROM ThreadNames JOIN StringIds ON id = nameId WHERE value LIKE '{prefix}%'"
    return [thread for (thread,) in export.tuples(query) if thread is not None]


def describe_processes(export: Export, identities: Identities, facts: Facts, main: Sequence[int]) -> None:
    """Note each process's rank and autograd threads. The environment's rank counts only if `main` is one process."""
    ranks: dict[int, int | None] = dict(_ranks_from_mpi(export))
    if not ranks and len(main) == 1:
        ranks[main[0]] = _from_environment(export, _RANK_VARIABLES)
    facts.job_size = _from_environment(export, _SIZE_VARIABLES)
    autograd, loaders = _threads_named(export, "pt_autograd"), _threads_named(export, "pt_data_")
    for index, serial in identities.serials.items():
        facts.processes[index].rank = ranks.get(serial)
        facts.processes[index].has_loader = bool(loaders)
        facts.processes[index].autograd_tids = [last_part(each) for each in autograd if serial_of(each) == serial]


def _has_all_events(export: Export) -> bool:
    """Say whether the export has a row for nearly every event that CUPTI says it produced.

    JAX's ranges make nsys 2025.3 report an error that costs no event, and other errors end the import.
    """
    counts = export.tuples("SELECT text FROM DIAGNOSTIC_EVENT WHERE text LIKE 'Number of CUPTI events produced%'")
    produced = sum(int(found[0]) for (text,) in counts if (found := re.search(r"\d+", text)))
    tables = [table for table in export.tables if re.fullmatch(r"(CUPTI_ACTIVITY|CUDA_GRAPH)_\w+", table)]
    rows = sum(export.tuples(f"SELECT count(*) FROM {table}")[0][0] for table in tables)
    return bool(produced and rows >= produced - _EVENTS_WITHOUT_ROWS * len(counts))


def report_warnings(export: Export, builder: FactsBuilder, working: Sequence[int]) -> None:
    """Pass on nsys's warnings and errors, once each. Helper processes that never use the GPU always raise several."""
    if not export.has("DIAGNOSTIC_EVENT", "severity", "text", "globalPid"):
        return
    messages: dict[str, str] = {}  # by their words without the numbers
    query = f"SELECT text, globalPid >> 24 FROM DIAGNOSTIC_EVENT WHERE severity IN ({_WARNING}, {_ERROR})"
    for text, serial in export.tuples(query):
        from_helper = working and serial is not None and last_part(serial) and serial not in working
        if str(text).startswith("Error when processing events"):
            if not _has_all_events(export):
                builder.report("events_lost")
        elif str(text).startswith("Not all CUDA events") and _has_all_events(export):
            continue  # nsys says so whenever a trace is closed before the program ends
        elif not from_helper and not _HARMLESS.search(str(text)):
            message = " ".join(str(text).split())[:_LONGEST_WARNING]
            messages.setdefault(re.sub(r"\d+", "", message), message)
    for message in messages.values():
        builder.report("nsys_warning", text=message)


def read_power(export: Export, identities: Identities, builder: FactsBuilder) -> None:
    """Store the samples of nsys's nvml_metrics plugin, which are NVML's instant power in whole watts."""
    needed = "GENERIC_EVENTS", "GENERIC_EVENT_DATA", "GENERIC_EVENT_TYPE_FIELDS", "StringIds"
    if not all(map(export.has, needed)) or not export.has("GENERIC_EVENT_TYPES", "nameId"):
        return
    fields = export.tuples(
        "SELECT typeId, fieldIdx, value FROM GENERIC_EVENT_TYPE_FIELDS JOIN StringIds ON id = fieldNameId "
        "WHERE value IN ('Power', 'Temperature') ORDER BY typeId"
    )
    # The plugin makes one event type for each GPU, in NVML's order, and names the GPUs in that order too.
    types = sorted({type_id for type_id, _, name in fields if name == "Power"})
    titles = export.tuples("SELECT value FROM StringIds WHERE value GLOB 'GPU (*:*:*.* - *)' ORDER BY id")
    if not types or len(titles) != len(types):
        return
    gpu_of_type = {}
    for type_id, (title,) in zip(types, titles, strict=True):
        address, _, name = title.removeprefix("GPU (").removesuffix(")").partition(" - ")
        gpu_of_type[type_id] = identities.gpu_on_bus(address, name)
    rows = []
    for type_id, index, field in fields:
        if type_id in gpu_of_type:
            samples = export.tuples(
                "SELECT timestamp, coalesce(uintVal, intVal, floatVal, doubleVal) FROM GENERIC_EVENTS JOIN "
                f"GENERIC_EVENT_DATA USING (genericEventId) WHERE typeId = {type_id} AND fieldIdx = {index} ORDER BY 1"
            )
            common = {"gpu": gpu_of_type[type_id], "signal": _PLUGIN_SIGNALS[field]}
            rows += [common | {"time_ns": time_ns, "value": value} for time_ns, value in samples]
    builder.facts.power_clock = "trace"
    builder.write_rows("power", rows)
