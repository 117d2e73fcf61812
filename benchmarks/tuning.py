"""Checks `kpipe tune` against its own lines, pasted into the program and timed with no kpipe.

python benchmarks/tuning.py record FOLDER BUDGET PROGRAM…   needs a GPU
python benchmarks/tuning.py score FOLDER                    prints its tables of docs/validation.md

A program prints its own step in lines such as "RESULT 12.5 ms". The first two of several are its warm-up.
"""

import json
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from kpipe.core import database
from kpipe.core.database import Row
from kpipe.store.query import querying
from kpipe.store.run import Run
from pasting import pasted

TIMED_S, WARM_UP_LINES = 4, 2


def rows(run: Path, query: str) -> list[Row]:
    """Query a run."""
    with querying([Run(run)]) as connection:
        return database.rows(connection, query)


def own_step_ms(source: str) -> float | None:
    """Run a program in an empty folder, until it ends or has timed itself for a few seconds."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "program.py").write_text(source)
        with subprocess.Popen([sys.executable, "program.py"], cwd=folder, stdout=subprocess.PIPE, text=True) as process:
            times, began = [], 0.0
            for line in process.stdout or ():
                if found := re.match(r"RESULT.*?([\d.]+) ms", line):
                    times.append(float(found[1]))
                    began = time.monotonic() if len(times) <= WARM_UP_LINES else began
                    if time.monotonic() > began + TIMED_S:
                        process.kill()
                        break
    return statistics.mean(times[WARM_UP_LINES:] or times) if times else None


def record(folder: Path, budget: str, program: Path) -> None:
    """Tune a program, and then time each of its choices by hand."""
    run, began = folder.absolute() / program.stem, time.monotonic()
    tune = [sys.executable, "-m", "kpipe", "tune", "--no-report", "--budget", budget, "-o", str(run)]
    subprocess.run([*tune, "--", sys.executable, program.name], cwd=program.parent, check=True)
    found: dict[str, float | None] = {"seconds": time.monotonic() - began}
    lines = rows(run, "FROM tuned_lines")
    for choice in (row["choice"] for row in rows(run, "FROM tuned")):
        found[choice] = own_step_ms(pasted(program.read_text(), [each for each in lines if each["choice"] == choice]))
        (run / "by_hand.json").write_text(json.dumps(found))
    print(program.stem, found, flush=True)


def score(folder: Path) -> None:
    """Print a row for each choice of each program, and then what each search took and left."""
    print(
        "| Program | Changes | Trial, ms | By hand, ms | Trial's error | Speed-up by hand |\n|---|---|--:|--:|--:|--:|"
    )
    runs = {path.parent: json.loads(path.read_text()) for path in sorted(folder.glob("*/by_hand.json"))}
    for run, by_hand in runs.items():
        for row in rows(run, "FROM tuned"):
            trial_ms, own_ms = row["step_ns"] / 1e6, by_hand[row["choice"]]
            changes = (row["codes"] or "none") + " (lower precision)" * (row["choice"] == "lower_precision")
            own = (
                f"{own_ms:.4g} | {trial_ms / own_ms - 1:+.1%} | {by_hand['unchanged'] / own_ms:.2f}"
                if own_ms
                else "failed | |"
            )
            print(f"| {run.name} | {changes} | {trial_ms:.4g} | {own} |")
    print("\n| Program | Capture and search, s | Trials | Never kept |\n|---|--:|--:|---|")
    for run, by_hand in runs.items():
        trials = rows(run, "FROM trials")
        kept = {code for row in rows(run, "FROM tuned") for code in (row["codes"] or "").split(", ")}
        left = dict.fromkeys(f"{row['code']} ({row['status']})" for row in trials if row["code"] not in kept)
        print(f"| {run.name} | {by_hand['seconds']:.0f} | {len(trials)} | {', '.join(left)} |")


if __name__ == "__main__":
    if sys.argv[1] == "record":
        for each in sys.argv[4:]:
            record(Path(sys.argv[2]), sys.argv[3], Path(each))
    else:
        score(Path(sys.argv[2]))
