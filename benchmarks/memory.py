"""Checks kpipe's predictions of memory against the peaks that PyTorch counts.

python benchmarks/memory.py record FOLDER MODEL…   needs a GPU. programs/small_gpu.py lists the models
python benchmarks/memory.py score FOLDER           prints its table of docs/validation.md
python benchmarks/memory.py time FOLDER            times the analysis of ever longer snapshots
"""

import gzip
import json
import math
import pickle
import subprocess
import sys
import time
from pathlib import Path

import kpipe

SNAPSHOT = Path(__file__).parents[1] / "tests" / "fixtures" / "qwen.memory.pickle.gz"
PROGRAM = [sys.executable, str(Path(__file__).parent / "programs" / "small_gpu.py")]


def record(folder: Path, model: str) -> None:
    """Capture a model, and measure its true figures."""
    capture = [sys.executable, "-m", "kpipe", "capture", "--no-report", "--no-counters", "--no-power"]
    subprocess.run([*capture, "-o", str(folder / model), "--", *PROGRAM, model, "1"], check=True)
    (folder / model / "truth.json").write_bytes(subprocess.check_output([*PROGRAM, model]).splitlines()[-1])


def score(folder: Path) -> None:
    """Print a row for each model."""
    print("| Model | Peak at 3 × the batch, GB | Error | Checkpoints free, GB | Error | Said to fit | Runs | Fails |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|")
    for path in sorted(folder.glob("*/truth.json")):
        run, true = kpipe.analyze(path.parent, report=False), json.loads(path.read_text())
        tripled = kpipe.whatif(run, batch_times=3).after_peak_bytes
        saved = dict(run.sql("SELECT class_name, saved_bytes FROM checkpointing").rows())[true["block"]]
        true_saved, fits = (
            true["peak"] - true["checkpointed"],
            run.sql("SELECT fits_batch_times FROM memory_use").item(),
        )
        print(
            f"| {path.parent.name} | {true['tripled'] / 1e9:.2f} | {tripled / true['tripled'] - 1:+.1%} |"
            f" {true_saved / 1e9:.2f} | {saved / true_saved - 1:+.1%} |"
            f" {math.floor(fits * true['batch'])} | {true['fits']} | {true['fails']} |"
        )


def time_snapshots(folder: Path) -> None:
    """Repeat the history of a real snapshot, each time at other addresses."""
    snapshot = pickle.loads(gzip.decompress(SNAPSHOT.read_bytes()))
    (history,) = snapshot["device_traces"]
    folder.mkdir(exist_ok=True)
    for copies in 13, 27, 54, 108:
        events = [each | {"addr": each["addr"] + (copy << 48)} for copy in range(copies) for each in history]
        (path := folder / f"{copies}.pickle").write_bytes(pickle.dumps(snapshot | {"device_traces": [events]}))
        count, events = len(events), []
        began = time.perf_counter()
        kpipe.analyze(path, output=folder / str(copies))
        print(f"{count:,} events: {time.perf_counter() - began:.1f} s")


if __name__ == "__main__":
    for name in sys.argv[3:]:
        record(Path(sys.argv[2]), name)
    if sys.argv[1] == "score":
        score(Path(sys.argv[2]))
    if sys.argv[1] == "time":
        time_snapshots(Path(sys.argv[2]))
