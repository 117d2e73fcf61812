"""How the analysis of a job grows with its ranks, on a Dask cluster of this machine.

    python benchmarks/many_ranks.py TRACE.sqlite POWER.csv FOLDER --ranks 16 256
    python benchmarks/many_ranks.py TRACE.sqlite POWER.csv FOLDER --ranks 1024 --launches 2000

Every rank is a copy of the trace and its power log, and one comes late to its collectives. FOLDER keeps the copies.
"""

import argparse
import os
import resource
import shutil
import sys
from pathlib import Path

from distributed import Client, LocalCluster

import kpipe
import tiling
from analysis_speed import KPIPE, timed

LATE_RANK = 5


def cpu_seconds() -> float:
    """Return the CPU time of this process and of those that it has waited for."""
    return sum(os.times()[:4])


def peak_gb() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def write_job(options: argparse.Namespace, ranks: int) -> list[Path]:
    folder, trace = options.folder / f"launches-{options.launches or 'all'}", options.trace
    folder.mkdir(parents=True, exist_ok=True)
    if options.launches:
        tiling.shorten_trace(options.trace, trace := folder / "short.sqlite", options.launches)
    for rank in range(ranks):
        if not (folder / f"power{rank}.csv").exists():
            tiling.write_rank(trace, options.power, folder, rank, rank == LATE_RANK)
    return [folder / name for rank in range(ranks) for name in (f"rank{rank}.sqlite", f"power{rank}.csv")]


def measure(options: argparse.Namespace, ranks: int) -> str:
    files, run = write_job(options, ranks), options.folder / f"run{ranks}"
    shutil.rmtree(run, ignore_errors=True)
    settings = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(n_workers=options.workers, **settings) as cluster, Client(cluster) as client:
        before = cpu_seconds() + sum(client.run(cpu_seconds).values())  # the scheduler runs in this process
        seconds, caller_gb = timed([*KPIPE, "analyze", *files, "-o", run, "--scheduler", cluster.scheduler_address])
        cpu_s = cpu_seconds() + sum(client.run(cpu_seconds).values()) - before
        worker_gb = max(client.run(peak_gb).values())
    found = kpipe.open(run).sql("SELECT count(*), min(launches), list(rank) FILTER (is_straggler) FROM ranks").row(0)
    if (found[0], found[2]) != (ranks, [LATE_RANK]):
        sys.exit(f"the run has {found[0]} ranks, and the stragglers {found[2]}")
    stages = kpipe.open(run).manifest["seconds"]
    alone_s = stages["matching the ranks"] + stages["joining the ranks"]
    times = f"{seconds:.0f} s | {alone_s:.0f} s | {cpu_s:.0f} s | {cpu_s / ranks:.2f} s"
    return f"| {ranks:,} | {found[1]:,} | {times} | {caller_gb:.2f} GB | {worker_gb:.2f} GB |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in "trace", "power", "folder":
        parser.add_argument(name, type=Path)
    parser.add_argument("--ranks", type=int, nargs="+", default=[16, 256])
    parser.add_argument("--launches", type=int, help="keep only this many of each rank's")
    parser.add_argument("--workers", type=int, default=os.cpu_count())
    options = parser.parse_args()
    print("| Ranks | Launches | Time | On one worker | CPU time | For each rank | The caller's memory | A worker's |")
    print("|--:|--:|--:|--:|--:|--:|--:|--:|")
    for ranks in options.ranks:
        print(measure(options, ranks), flush=True)


if __name__ == "__main__":
    main()
