"""A trace of PyTorch's profiler, from 2021 on, or of JAX's."""

import re
from dataclasses import asdict

import duckdb
import pyarrow as pa

from kpipe.core import database
from kpipe.core.database import Connection
from kpipe.core.errors import KpipeError
from kpipe.facts.builder import FactsBuilder
from kpipe.facts.memory import MemoryLog
from kpipe.facts.model import GpuInfo
from kpipe.sources.pytorch import document, foreach, memory, sites, slices, tables
from kpipe.sources.pytorch.document import Piece
from kpipe.sources.pytorch.events import Loader
from kpipe.sources.source import InputFile, Source

OPENING = re.compile(rb'(\xef\xbb\xbf)?\s*\{\s*"')
_MEMORY_LIMIT = "700MB"  # unless the user sets one
_DRIVERS_BYTES = 1 << 30  # of a GPU's memory, for a context and the libraries' code
_YEAR_2001_NS = 10**18  # a trace that starts before this has a clock of its own
_EXTENT = """
SELECT min(start_ns), max(end_ns) FROM (
    SELECT start_ns, end_ns FROM spans WHERE kind IN ('operator', 'annotation')
    UNION ALL SELECT start_ns, end_ns FROM calls UNION ALL SELECT start_ns, end_ns FROM work
) WHERE start_ns > 0 OR end_ns > 0
"""
_MOST_EVENTS_OF_JAX = 1_000_000
# CUPTI stamps an activity 0 if it could not time it.
_DROP_UNTIMED_WORK = """
DELETE FROM work WHERE start_ns = 0 AND (end_ns = 0 OR (SELECT min(start_ns) FROM calls WHERE start_ns > 0) > 1e9)
"""
_REPEATS_ITS_IDS = """
SELECT count(*) > 1.5 * count(DISTINCT (name, correlation_id)) FROM calls
WHERE correlation_id > 0 AND contains(name, 'Launch')
"""
_PROCESSES = """
SELECT pid FROM (SELECT pid, 1 AS calls FROM calls UNION ALL SELECT pid, 0 FROM spans)
GROUP BY pid ORDER BY sum(calls) DESC, pid
"""


def _is_trace(file: InputFile) -> bool:
    if not OPENING.match(file.head):
        return False
    with file.path.open("rb") as content:
        return bool(re.search(rb'"(traceEvents|deviceProperties)"\s*:', content.read(document.PIECE_BYTES)))


def _load(file: InputFile, loader: Loader) -> Piece:
    """Give all events to the loader, and return the trace's other keys."""
    header = Piece()
    for piece in document.pieces(file.path):
        loader.add(piece.trace_events)
        piece.trace_events = []
        for key in piece.__struct_fields__:
            setattr(header, key, getattr(piece, key) or getattr(header, key))
    return header


def _describe_gpu(header: Piece, ordinal: int) -> GpuInfo:
    # ROCm numbers the devices of its events in another way than those of the list.
    listed = [each for each in header.device_properties if each.id == ordinal] or header.device_properties
    device = listed[0] if len({each.name for each in listed}) == 1 else document.Device()
    # ROCm fills in a compute capability too, which means nothing by NVIDIA's numbering.
    is_nvidia = device.name and not header.hip_runtime_version and not re.search("AMD|Radeon|Instinct", device.name)
    capability = f"{device.compute_major}.{device.compute_minor or 0}" if is_nvidia and device.compute_major else None
    return GpuInfo(name=device.name or None, ordinal=ordinal, compute_capability=capability, sm_count=device.num_sms)


def _number_processes_and_gpus(connection: Connection, header: Piece, loader: Loader, builder: FactsBuilder) -> None:
    pids = [pid for (pid,) in connection.sql(_PROCESSES).fetchall()] or [None]
    drawn = connection.sql("SELECT track, device FROM work GROUP BY ALL ORDER BY device, min(position)").fetchall()
    processes = [builder.process(pid, pid) for pid in pids]
    gpus = [builder.gpu((track, device), _describe_gpu(header, device)) for track, device in drawn]
    tracks, devices = [track for track, _ in drawn], [device for _, device in drawn]
    for name, columns in (
        ("processes", {"pid": pids, "process": processes}),
        ("gpus", {"track": tracks, "device": devices, "gpu": gpus}),
    ):
        connection.register(name, pa.table(columns, pa.schema(dict.fromkeys(columns, pa.int64()))))

    with_loader = connection.sql("SELECT DISTINCT pid FROM spans WHERE name LIKE '%MultiProcessingDataLoader%'")
    loading_pids = {pid for (pid,) in with_loader.fetchall()}
    for process in builder.facts.processes:
        process.autograd_tids = sorted(tid for pid, tid in loader.autograd_threads if pid == process.pid)
        process.has_loader = process.pid in loading_pids
        process.rank = loader.ranks.get(process.pid or 0)
    if job := header.distributed_info:
        builder.facts.job_size = job.world_size
        if not loader.ranks:
            builder.facts.processes[0].rank = job.rank


def _check_records(connection: Connection, loader: Loader, builder: FactsBuilder) -> None:
    """Refuse traces that were merged beyond telling apart, and drop the work that has no time."""
    if connection.sql(_REPEATS_ITS_IDS).fetchall()[0][0]:
        raise KpipeError(
            "it was merged from several traces whose launches have the same ids, so their kernels cannot be told "
            "apart. Analyse the original files together."
        )
    builder.impossible_activities += connection.execute(_DROP_UNTIMED_WORK).fetchall()[0][0]
    if loader.is_jax and 0.999 <= loader.timed_events / _MOST_EVENTS_OF_JAX <= 1.001:
        builder.report("jax_events_dropped")


def _set_clock(connection: Connection, header: Piece, loader: Loader, builder: FactsBuilder) -> None:
    ((first_ns, last_ns),) = connection.sql(_EXTENT).fetchall()
    times = [time for time in (first_ns, last_ns, *(loader.recorded or ())) if time is not None] or [0]
    connection.execute(f"CREATE MACRO origin_ns() AS {min(times)}::BIGINT")
    epoch_ns = (header.base_time_nanoseconds or 0) + min(times)
    builder.facts.epoch_ns = epoch_ns if epoch_ns > _YEAR_2001_NS else None
    builder.facts.recorded_ns = max(times) - min(times)


def _read(file: InputFile, builder: FactsBuilder) -> None:
    try:
        with database.connect(file.scratch / "spill", builder.memory_limit or _MEMORY_LIMIT) as connection:
            loader = Loader(connection, builder)
            header = _load(file, loader)
            if not loader.is_known:
                raise KpipeError("it is a Chrome trace, but has no event that PyTorch's or JAX's profiler writes")
            builder.facts.host, builder.facts.visible_gpus = header.host_name, len(header.device_properties) or None
            builder.facts.is_frameworks, builder.facts.operator_pass = True, header.kpipe
            if sizes := {each.total_global_mem for each in header.device_properties if each.total_global_mem}:
                builder.facts.memory = asdict(MemoryLog(limit_bytes=min(sizes) - _DRIVERS_BYTES))
            _check_records(connection, loader, builder)
            _number_processes_and_gpus(connection, header, loader, builder)
            _set_clock(connection, header, loader, builder)
            is_of_host_alone = not connection.sql("SELECT 1 FROM calls UNION ALL SELECT 1 FROM work LIMIT 1").fetchall()
            slices.find_edges(connection, all_are_needed=is_of_host_alone)
            memory.prepare(connection, header.tensors)
            sites.find(connection)
            foreach.fill_in(connection, is_of_host_alone)
            tables.write(connection, builder, is_of_host_alone)
    except (ArithmeticError, ValueError, pa.ArrowException, duckdb.DataError) as error:
        raise KpipeError(f"this trace holds a number that cannot be right ({str(error).splitlines()[0]})") from error
    if not builder.has_kernels:
        builder.report("no_kernels_in_json")


SOURCE = Source("traces of PyTorch's and JAX's profilers", _is_trace, _read)
