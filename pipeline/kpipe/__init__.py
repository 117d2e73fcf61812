"""Roofline and energy tables from Nsight Systems, Nsight Compute and NVML. Only what `__all__` lists is public."""

from kpipe.analysis.compare.result import Comparison
from kpipe.analysis.prediction.result import PeakPrediction, Prediction
from kpipe.api import (
    analyze,
    bench,
    calibrate,
    capture,
    demo,
    diff,
    doctor,
    export,
    measure_energy,
    open,
    report,
    tune,
    whatif,
)
from kpipe.core.errors import KpipeError
from kpipe.instrument.annotation import annotate
from kpipe.instrument.energy import Energy
from kpipe.instrument.timers import measure
from kpipe.store.run import Run
from kpipe.version import VERSION as __version__

__all__ = [
    "Comparison", "Energy", "KpipeError", "PeakPrediction", "Prediction", "Run", "__version__", "analyze", "annotate",
    "bench", "calibrate", "capture", "demo", "diff", "doctor", "export", "measure", "measure_energy", "open", "report",
    "tune", "whatif",
]  # fmt: skip
