"""Predicts the peak of memory at another size of batch, from a stored run."""

import math

from kpipe.analysis.prediction.result import PeakPrediction
from kpipe.core import database
from kpipe.core.errors import KpipeError
from kpipe.store.query import querying
from kpipe.store.run import Run

_PEAKS = """
WITH moments AS (
    SELECT rank, gpu, allocated_bytes, batch_bytes FROM memory WHERE batch_bytes IS NOT NULL
    UNION ALL SELECT rank, gpu, peak_bytes, batch_bytes FROM memory_use WHERE batch_bytes IS NOT NULL
)
SELECT max(allocated_bytes) AS before, max(allocated_bytes + (? - 1) * batch_bytes) AS after,
    (SELECT min(fits_batch_times) FROM memory_use) AS fits
FROM moments
"""


def peaks(run: Run, factor: float) -> PeakPrediction:
    """Predict it for `factor` times the batch."""
    if not 0 < factor < math.inf:
        raise KpipeError("--batch-times must be more than 0")
    with querying([run]) as connection:
        (found,) = database.rows(connection, _PEAKS, float(factor))
    if found["before"] is None:
        raise KpipeError(
            f"{run.path} has no allocations. `kpipe capture` records those of a PyTorch program, and `kpipe analyze` "
            "reads a memory snapshot or a trace with profile_memory=True."
        )
    fits = found["fits"]
    notes = (
        [f"That {'should fit' if factor <= fits else 'may not fit'}: up to {fits:g} times the batch is predicted to."]
        if fits
        else []
    )
    return PeakPrediction(found["before"], round(found["after"]), notes)
