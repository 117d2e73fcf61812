"""Makes a long recording from a short one, by laying copies of its trace and power log end to end."""

import csv
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np

_KINDS = "KERNEL", "MEMCPY", "MEMSET", "RUNTIME", "SYNCHRONIZATION"
_EVENTS = ["NVTX_EVENTS", *(f"CUPTI_ACTIVITY_KIND_{kind}" for kind in _KINDS)]
_SENSOR_PERIOD_NS = 100_000_000


def _period_ns(db: sqlite3.Connection) -> int:
    """Return how far apart the copies lie. The sensor keeps its rhythm across them."""
    (last,) = db.execute("SELECT max(end) FROM CUPTI_ACTIVITY_KIND_RUNTIME").fetchone()
    return int(last // _SENSOR_PERIOD_NS + 2) * _SENSOR_PERIOD_NS


def tile_trace(source: Path, target: Path, copies: int) -> None:
    """Write an export that holds this many copies of another."""
    with closing(sqlite3.connect(shutil.copyfile(source, target), isolation_level=None)) as db:
        db.execute("PRAGMA journal_mode = OFF")
        period = _period_ns(db)
        (calls,) = db.execute("SELECT max(correlationId) + 1 FROM CUPTI_ACTIVITY_KIND_RUNTIME").fetchone()
        strides = {"start": period, "end": period, "correlationId": calls}
        for table in _EVENTS:
            if columns := [name for (name,) in db.execute("SELECT name FROM pragma_table_info(?)", [table])]:
                values = ", ".join(f'"{c}" + ?1 * {strides[c]}' if c in strides else f'"{c}"' for c in columns)
                (original,) = db.execute(f"SELECT max(rowid) FROM {table}").fetchone()
                db.executemany(
                    f"INSERT INTO {table} SELECT {values} FROM {table} WHERE rowid <= {original} AND end IS NOT NULL",
                    [[copy] for copy in range(1, copies)],
                )
        db.execute(
            "UPDATE ANALYSIS_DETAILS SET duration = duration + ?1, stopTime = stopTime + ?1", [period * (copies - 1)]
        )


def tile_power(trace: Path, source: Path, target: Path, copies: int) -> None:
    """Write the power log that goes with the copies. `trace` is the short one, and the log is
    kpipe's own, of one GPU.
    """
    with closing(sqlite3.connect(trace)) as db:
        period = _period_ns(db)
        (epoch,) = db.execute("SELECT utcEpochNs FROM TARGET_INFO_SESSION_START_TIME").fetchone()
    header, *rows = csv.reader(source.read_text().splitlines())
    readings = [(int(ns) - epoch, gpu, signal, float(value)) for ns, gpu, signal, value in rows]
    times, joules = zip(*((ns, value) for ns, _, signal, value in readings if signal == "energy_j"), strict=True)
    joules_a_copy = np.diff(np.interp([0, period], times, joules))[0]
    with target.open("w", newline="") as file:
        out = csv.writer(file, lineterminator="\n")
        out.writerow(header)
        for copy in range(copies):
            out.writerows(
                (
                    epoch + copy * period + ns,
                    gpu,
                    signal,
                    round(value + copy * joules_a_copy * (signal == "energy_j"), 3),
                )
                for ns, gpu, signal, value in readings
                if (ns >= 0 or copy == 0) and (ns < period or copy == copies - 1)
            )


def shorten_trace(source: Path, target: Path, launches: int) -> None:
    """Write an export that holds only the last launches of another."""
    with closing(sqlite3.connect(shutil.copyfile(source, target), isolation_level=None)) as db:
        ordered = "SELECT start FROM CUPTI_ACTIVITY_KIND_KERNEL ORDER BY start DESC LIMIT 1 OFFSET ?"
        (first,) = db.execute(ordered, [launches]).fetchone()
        for table in _EVENTS:
            if db.execute("SELECT name FROM pragma_table_info(?)", [table]).fetchone():
                db.execute(f"DELETE FROM {table} WHERE start <= ?", [first])
        db.execute("VACUUM")


def write_rank(trace: Path, power: Path, folder: Path, rank: int, is_late: bool) -> None:
    """Write a trace and its power log as those of one rank of a job with eight GPUs to a host.

    The kernel with the most time becomes a collective. A late rank joins each of those when it is nearly over.
    """
    kernels = "CUPTI_ACTIVITY_KIND_KERNEL"
    with closing(sqlite3.connect(shutil.copyfile(trace, folder / f"rank{rank}.sqlite"))) as db, db:
        (uuid,) = db.execute("SELECT uuid FROM TARGET_INFO_GPU").fetchone()
        own = f"{rank + 1:08x}{uuid[8:]}"
        db.execute("UPDATE TARGET_INFO_GPU SET uuid = ?, busLocation = ?", [own, f"0000:{rank % 8:02x}:00.0"])
        db.execute("UPDATE TARGET_INFO_SYSTEM_ENV SET value = ? WHERE name = 'Hostname'", [f"node{rank // 8:03}"])
        longest = f"SELECT mangledName FROM {kernels} GROUP BY 1 ORDER BY sum(end - start) DESC LIMIT 1"
        (kernel,) = db.execute(longest).fetchone()
        name = db.execute("INSERT INTO StringIds (value) VALUES ('ncclDevKernel_AllReduce')").lastrowid
        db.execute(
            f"UPDATE {kernels} SET mangledName = ?1, demangledName = ?1, shortName = ?1,"
            " start = start + ?2 * (end - start) * 9 / 10 WHERE mangledName = ?3",
            [name, is_late, kernel],
        )
    (folder / f"power{rank}.csv").write_text(power.read_text().replace(uuid, own))
