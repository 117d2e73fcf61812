"""Roofline and energy tables from Nsight Systems, Nsight Compute and NVML. Only what `__all__` lists is public."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from kpipe.errors import KpipeError
from kpipe.version import VERSION as __version__

if TYPE_CHECKING:
    from kpipe.store.run import Run, open
    from kpipe.timing.ranges import annotate
    from kpipe.timing.timers import measure
    from kpipe.workflows.analysis import analyze
    from kpipe.workflows.benchmarking import bench
    from kpipe.workflows.calibrating import calibrate
    from kpipe.workflows.capturing import capture
    from kpipe.workflows.checkup import doctor
    from kpipe.workflows.comparing import Comparison, diff
    from kpipe.workflows.example import demo
    from kpipe.workflows.metering import Energy, measure_energy
    from kpipe.workflows.sharing import export, report

__all__ = [
    "Comparison", "Energy", "KpipeError", "Run", "__version__", "analyze", "annotate", "bench", "calibrate", "capture",
    "demo", "diff", "doctor", "export", "measure", "measure_energy", "open", "report",
]  # fmt: skip

# Loaded on first use, so that a workload that only annotates does not pay for DuckDB.
_HOMES = {
    "Comparison": "workflows.comparing",
    "Energy": "workflows.metering",
    "Run": "store.run",
    "analyze": "workflows.analysis",
    "annotate": "timing.ranges",
    "bench": "workflows.benchmarking",
    "calibrate": "workflows.calibrating",
    "capture": "workflows.capturing",
    "demo": "workflows.example",
    "diff": "workflows.comparing",
    "doctor": "workflows.checkup",
    "export": "workflows.sharing",
    "measure": "timing.timers",
    "measure_energy": "workflows.metering",
    "open": "store.run",
    "report": "workflows.sharing",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'kpipe' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"kpipe.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return __all__
