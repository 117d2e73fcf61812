"""Times the kernels that run inside a block through PyTorch's profiler, which brings a CUPTI of its own."""

import json
import sys
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from kpipe.instrument import waiting
from kpipe.instrument.in_pytorch import contexts


def is_available() -> bool:
    """Say whether the program has loaded a PyTorch that can use the GPU."""
    return "torch" in sys.modules and bool(sys.modules["torch"].cuda.is_available())


@contextmanager
def recording() -> Iterator[list[tuple[str, float]]]:
    """Yield a list that holds (name, ms) of each launch, in order of start, once the block has ended."""
    profiler = sys.modules["torch"].profiler
    launches: list[tuple[str, float]] = []
    warnings.filterwarnings("ignore", ".*Profiler clears events")  # it is about schedules, and there is none
    contexts.keep_at_exit()
    with profiler.profile(activities=[profiler.ProfilerActivity.CUDA]) as profile:
        yield launches
        waiting.wait()
    with tempfile.TemporaryDirectory(prefix="kpipe-") as scratch:
        profile.export_chrome_trace(f"{scratch}/trace.json")
        events = json.loads(Path(scratch, "trace.json").read_bytes())["traceEvents"]
    kernels = sorted((event for event in events if event.get("cat") == "kernel"), key=lambda event: event["ts"])
    launches += [(event["name"], event["dur"] / 1e3) for event in kernels]
