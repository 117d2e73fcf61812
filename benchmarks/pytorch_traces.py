"""Times the analysis of a large PyTorch trace, and takes its peak memory. docs/validation.md has the results.

    python benchmarks/pytorch_traces.py FOLDER --megabytes 60 --peer PYTHON

The trace is two recorded steps of GPT-2, with stacks and shapes, repeated until it has that size. PYTHON is an
interpreter that has HolisticTraceAnalysis, whose loading of the same file is timed in turn with kpipe's whole analysis.
"""

import argparse
import gzip
import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

_RECORDING = Path(__file__).parent.parent / "tests" / "fixtures" / "gpt2.pt.trace.json.gz"
_IDS = ("correlation", "External id", "Sequence number")
_ID_STRIDE = 20_000
_LOAD_WITH_PEER = "import sys; from hta.trace_analysis import TraceAnalysis; TraceAnalysis(trace_dir=sys.argv[1])"


def _shifted(event: dict[str, Any], copy: int, period_us: float) -> dict[str, Any]:
    moved = event | {"ts": round(event["ts"] + copy * period_us, 3)}
    if "id" in event:
        moved["id"] += copy * _ID_STRIDE
    if "args" in event:
        moved["args"] = event["args"] | {
            key: event["args"][key] + copy * _ID_STRIDE for key in _IDS if key in event["args"]
        }
    if event["name"].startswith("ProfilerStep#"):
        moved["name"] = f"ProfilerStep#{int(event['name'].partition('#')[2]) + 2 * copy}"
    return moved


def write_trace(path: Path, megabytes: int, with_stacks: bool) -> None:
    """Write copies of the recording one after the other."""
    trace = json.loads(gzip.decompress(_RECORDING.read_bytes())) | {"distributedInfo": {"rank": 0}}
    events = trace.pop("traceEvents")
    (period_us,) = (event["dur"] for event in events if event.get("cat") == "Trace")
    left_out = ("Trace", None) if with_stacks else ("Trace", None, "python_function")
    repeated = [event for event in events if event["ph"] != "M" and event.get("cat") not in left_out]
    with path.open("w") as out:
        out.write(json.dumps(trace, indent=1)[:-1] + ', "traceEvents": [\n')
        out.write(",\n".join(json.dumps(event) for event in events if event["ph"] == "M"))
        copy = 0
        while out.tell() < megabytes * 10**6:
            out.writelines(",\n" + json.dumps(_shifted(event, copy, period_us)) for event in repeated)
            copy += 1
        out.write("\n]}")


def measure(command: list[str]) -> tuple[float, float]:
    """Return a command's seconds and its peak memory in GB."""
    began = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"this failed: {' '.join(command)}")
    return time.perf_counter() - began, usage.ru_maxrss * 1024 / 1e9


def main() -> None:
    """Make the trace, and print the median time and the highest peak of each tool."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--megabytes", type=int, default=60)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--no-stacks", action="store_true", help="leave them out, so that more launches fit")
    parser.add_argument("--peer", metavar="PYTHON")
    given = parser.parse_args()
    trace, run = given.folder / f"{given.megabytes}-{given.no_stacks}" / "trace.json", given.folder / "run"
    if not trace.exists():
        trace.parent.mkdir(parents=True, exist_ok=True)
        write_trace(trace, given.megabytes, not given.no_stacks)
    commands = {"kpipe": [sys.executable, "-m", "kpipe", "analyze", str(trace), "-o", str(run)]}
    if given.peer:
        commands["HolisticTraceAnalysis"] = [given.peer, "-c", _LOAD_WITH_PEER, str(trace.parent)]
    results: dict[str, list[tuple[float, float]]] = {name: [] for name in commands}
    for _ in range(given.repeats):
        shutil.rmtree(run, ignore_errors=True)
        for name, command in commands.items():
            results[name].append(measure(command))
    for name, measured in results.items():
        seconds, gigabytes = zip(*measured, strict=True)
        spread = f"{min(seconds):.1f} to {max(seconds):.1f}"
        print(f"{name}: {statistics.median(seconds):.1f} s ({spread}), {max(gigabytes):.2f} GB")


if __name__ == "__main__":
    main()
