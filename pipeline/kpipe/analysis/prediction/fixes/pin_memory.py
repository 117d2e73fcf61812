"""Proposes pinned memory for the uploads."""

from kpipe.analysis.prediction import changes
from kpipe.analysis.prediction.fixes import Proposal
from kpipe.analysis.prediction.step import Step

_WORTH_PINNING_BYTES = 1 << 20
# A trace does not say how the GPU is attached. These are for 16 lanes of the PCIe generation that came with each
# compute capability, and at worst of the one before.
_BYTES_PER_S = {9: (24e9, 50e9, 55e9), 8: (12e9, 24e9, 26e9), 0: (6e9, 12e9, 13e9)}


def propose(step: Step) -> Proposal | None:
    """Propose it if large copies come from pageable memory."""
    traced = step.slowest.traced
    uploads = traced.rows.filter(traced.is_upload & traced.where("kind", "transfer")).to_pylist()
    largest = max(uploads, key=lambda row: row["bytes"], default=None)
    if largest is None or largest["bytes"] < _WORTH_PINNING_BYTES:
        return None
    capability = float(step.slowest.gpu["compute_capability"] or 8)
    return Proposal(
        "Copy the input from pinned memory",
        "Give the DataLoader pin_memory=True, or keep the source in pinned memory, and copy with non_blocking=True.",
        changes.pinned(next(rates for first, rates in _BYTES_PER_S.items() if capability >= first)),
        location=largest["location"],
        model_location=largest["model_location"],
        phase_id=largest["phase_id"],
        method="assumed_rate",
    )
