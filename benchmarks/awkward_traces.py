"""Whether odd traces cost more than their size: `python benchmarks/awkward_traces.py FOLDER`.

FOLDER is that of analysis_speed.py, whose short trace this tiles to about a quarter of a million launches and to four
times as many, and then distorts. Time that grows with the square would be sixteen times as long.
"""

import argparse
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

import kpipe
import tiling
from analysis_speed import KPIPE, timed

KERNELS, CALLS = "CUPTI_ACTIVITY_KIND_KERNEL", "CUPTI_ACTIVITY_KIND_RUNTIME"
ADD_RANGES = "INSERT INTO NVTX_EVENTS (start, end, eventType, globalTid, domainId, text)"
FIRST_NAME = 10**6
LAUNCHES = 250_000


def numbers(count: int) -> str:
    return f"WITH RECURSIVE numbers (n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM numbers WHERE n < {count - 1})"


# How to make each, and a query with the least that it must then give.
DISTORTIONS = {
    "As recorded": ("", "SELECT count(*) FROM launches", LAUNCHES),
    "Ranges 900 deep, around every tenth outermost one": (
        f"""{numbers(900)}, outermost AS (
            SELECT start, end, globalTid, row_number() OVER (ORDER BY start) AS position FROM (
                SELECT *, max(end) OVER (ORDER BY start ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS reached
                FROM NVTX_EVENTS WHERE eventType = 59
            ) WHERE start > reached
        )
        {ADD_RANGES} SELECT start - 900 + n, end + 900 - n, 59, globalTid, 0, 'level' || n
        FROM outermost, numbers WHERE position % 10 = 0""",
        "SELECT max(depth) FROM phases",
        900,
    ),
    "An operator's range around every launch": (
        f"""{ADD_RANGES} SELECT start - 1, end + 1, 59, globalTid, 0,
            'aten::mm, op_id = ' || correlationId || ', sizes = [[64, 64], [64, 64]]'
        FROM {CALLS} WHERE correlationId IN (SELECT correlationId FROM {KERNELS})""",
        "SELECT count(*) FROM ranges WHERE kind = 'operator'",
        LAUNCHES,
    ),
    "5,000 kernels on 800 streams": (
        f"""{numbers(5000)} INSERT INTO StringIds SELECT {FIRST_NAME} + n, 'kernel_' || n FROM numbers;
        UPDATE {KERNELS} SET mangledName = {FIRST_NAME} + rowid % 5000, streamId = rowid % 800;
        UPDATE {KERNELS} SET demangledName = mangledName, shortName = mangledName""",
        "SELECT count(*) FROM kernels",
        5000,
    ),
}


def seconds(short: Path, copies: int, distortion: tuple[str, str, int]) -> float:
    change, query, least = distortion
    with tempfile.TemporaryDirectory(dir=short.parent) as scratch:
        tiling.tile_trace(short, trace := Path(scratch) / "trace.sqlite", copies)
        with closing(sqlite3.connect(trace, isolation_level=None)) as db:
            db.executescript(f"PRAGMA journal_mode = OFF; {change}")
        took = timed([*KPIPE, "analyze", "--no-report", trace, "-o", run := Path(scratch) / "run"])[0]
        if (found := kpipe.open(run).sql(query).item()) < least:
            raise SystemExit(f"{query} gives {found}, less than {least}")
    return took


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    short = parser.parse_args().folder / "short.sqlite"
    with closing(sqlite3.connect(short)) as db:
        (once,) = db.execute(f"SELECT count(*) FROM {KERNELS}").fetchone()
    copies = -(-LAUNCHES // once)
    print(f"| Trace | {copies * once:,} launches | {4 * copies * once:,} |\n|---|--:|--:|")
    for name, distortion in DISTORTIONS.items():
        print(f"| {name} |", *(f"{seconds(short, n, distortion):.1f} s |" for n in (copies, 4 * copies)), flush=True)


if __name__ == "__main__":
    main()
