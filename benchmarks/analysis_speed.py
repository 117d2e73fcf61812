"""kpipe's whole analysis beside four reports of `nsys stats`, on a capture that is tiled to millions of launches.

    python benchmarks/analysis_speed.py TRACE.nsys-rep COUNTERS.ncu-rep POWER.csv FOLDER

FOLDER keeps the tiled files. Ten million launches take about 5 GB there.
"""

import argparse
import compileall
import json
import math
import re
import shutil
import statistics
import subprocess
import sys
from pathlib import Path
from typing import Any

import kpipe
import tiling
from kpipe.launchers import tools

REPORTS = "cuda_gpu_kern_sum,nvtx_kern_sum,nvtx_gpu_proj_sum,cuda_kern_exec_sum"
KPIPE = [sys.executable, "-m", "kpipe"]
# A process inherits its parent's peak of memory, so a small one starts the command.
WATCHER = """
import resource, subprocess, sys, time
began = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(time.perf_counter() - began, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""
# What must grow with the copies, and how exactly.
TOTALS = {
    "SELECT sum(launches) FROM kernels": 0,
    "SELECT sum(total_ns) FROM kernels": 0,
    "SELECT sum(busy_ns) FROM summary": 0,
    "SELECT sum(kernel_ns) FROM phases": 0,
    "SELECT sum(flops) FROM phases": 0.005,
    "SELECT sum(energy_j) FROM energy WHERE kind = 'kernel'": 0.02,
}


def timed(command: list[Any]) -> tuple[float, float]:
    """Seconds, and the peak resident memory of its largest process in GB."""
    watched = subprocess.run([sys.executable, "-c", WATCHER, *command], capture_output=True, text=True)
    if watched.returncode:
        sys.exit(f"this failed: {' '.join(map(str, command))}")
    seconds, peak_kb = map(float, watched.stdout.split())
    return seconds, peak_kb * 1024 / 1e9


def totals(run: Path) -> list[float]:
    return [kpipe.open(run).sql(query).item() for query in TOTALS]


def measure(options: argparse.Namespace, short: Path, copies: int, once: list[float]) -> str:
    trace, power, run = (options.folder / name for name in (f"x{copies}.sqlite", f"x{copies}.csv", f"run{copies}"))
    if not power.exists():
        tiling.tile_trace(short, trace, copies)
        tiling.tile_power(short, options.power, power, copies)
    huge = copies * once[0] > 5e6
    alone = [*KPIPE, "analyze", "--no-report", "-o", run, trace]
    stats = [tools.find("nsys").path, "stats", "--report", REPORTS, "--format", "csv", trace]
    ours, theirs, alone_s = [], [], []
    for _ in range(1 if huge else options.repeats):
        shutil.rmtree(run, ignore_errors=True)
        alone_s.append(timed(alone)[0])
        shutil.rmtree(run)
        ours.append(timed([*alone, options.counters, power]))
        theirs.append(timed(stats) if options.nsys else (math.nan, math.nan))
    for (query, tolerance), found, short_total in zip(TOTALS.items(), totals(run), once, strict=True):
        if not math.isclose(found, copies * short_total, rel_tol=tolerance):
            sys.exit(f"{query} gives {found}, not {copies} × {short_total}")
    stages = json.loads((run / "run.json").read_text())["seconds"]
    print(
        f"{copies} copies:",
        *(f"{name} {s:.2f} s;" for name, s in stages.items() if s >= 0.02 * ours[-1][0]),
        file=sys.stderr,
    )
    print(
        "  each pair:",
        *(f"{a:.1f} s and {b:.1f} s;" for (a, _), (b, _) in zip(ours, theirs, strict=True)),
        file=sys.stderr,
    )
    (our_s, our_gb), (their_s, their_gb) = (map(statistics.median, zip(*each, strict=True)) for each in (ours, theirs))
    cells = [f"{copies * once[0]:,}", f"{their_s:.1f} s"]
    cells += [f"{seconds:.1f} s, {their_s / seconds:.1f}×" for seconds in (our_s, statistics.median(alone_s))]
    row = f"| {' | '.join(cells)} | {our_gb:.2f} GB | {their_gb:.2f} GB |"
    return re.sub("nan[^|]*", "– ", row)  # Without nsys, its cells are empty.


def measure_afterwards(run: Path) -> str:
    """Time the commands that are given a stored run. Each analysis has another option than the last."""
    commands = [
        [["sql", run, "SELECT label, total_ns FROM kernels"]] * 5,
        [["show", run]] * 5,
        [["whatif", run, "--graphs"]] * 5,
        [["diff", run, run]] * 5,
        [["analyze", run, "--no-report", "--items", str(items)] for items in (1, 2, 3)],
        [["analyze", run, "--no-report", "--step", "step"]],
    ]
    seconds = [statistics.median(timed([*KPIPE, *each])[0] for each in repeats) for repeats in commands]
    return f"| {totals(run)[0]:,} | " + " | ".join(f"{each:.2f} s" for each in seconds) + " |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in "trace", "counters", "power", "folder":
        parser.add_argument(name, type=Path)
    parser.add_argument("--launches", type=float, nargs="+", default=[1, 2e5, 1e6, 1e7], help="at least this many")
    parser.add_argument("--repeats", type=int, default=3, help="for a median; above five million launches, 1")
    parser.add_argument("--no-nsys", dest="nsys", action="store_false", help="time only kpipe")
    options = parser.parse_args()
    compileall.compile_dir(Path(kpipe.__file__).parent, quiet=1)  # as pip does when it installs
    options.folder.mkdir(parents=True, exist_ok=True)
    if not (short := options.folder / "short.sqlite").exists():
        tools.find("nsys").run("export", "--type", "sqlite", "--output", short, options.trace)
    once = totals(kpipe.analyze(short, options.counters, options.power, output=options.folder / "short").path)
    sizes = [math.ceil(launches / once[0]) for launches in options.launches]
    lines = [measure(options, short, copies, once) for copies in sizes]
    print("| Launches | nsys stats | kpipe, with counters and power | The trace alone | kpipe's memory | nsys's |")
    print("|--:|--:|--:|--:|--:|--:|", *lines, sep="\n")
    print("\n| Launches | `sql` | `show` | `whatif` | `diff` | `analyze --items` | `analyze --step` |")
    print("|--:|--:|--:|--:|--:|--:|--:|", *(measure_afterwards(options.folder / f"run{n}") for n in sizes), sep="\n")
    print(f"`kpipe --help`: {statistics.median(timed([*KPIPE, '--help'])[0] for _ in range(5)):.2f} s")


if __name__ == "__main__":
    main()
