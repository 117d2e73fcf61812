"""Proposes pinned memory for the uploads."""

from kpipe.analysis.prediction import changes, needs
from kpipe.analysis.prediction.fixes import Proposal
from kpipe.analysis.prediction.step import Step
from kpipe.analysis.roofline.datasheets import datasheet_of
from kpipe.facts.model import GpuInfo
from kpipe.instrument.in_pytorch.tuning.change import LiveChange, Offer

_HOW = {
    "pytorch": "Give a DataLoader pin_memory=True, or else call .pin_memory() once on the source. "
    "Copy with non_blocking=True.",
    "cupy": "Keep the source in an array from cupyx.empty_pinned, and copy it with .set(source, stream).",
    "cuda": "Allocate the source with cudaMallocHost, and copy it with cudaMemcpyAsync.",
}
NEEDS = [needs.framework(*_HOW), needs.OWN_MEMORY]
_OF_LINK = (0.4, 0.8, 0.93)  # of the rate in a GPU's datasheet, where it has a link of its own to the CPU
_WORTH_PINNING_BYTES = 1 << 20
# A trace does not say how the GPU is attached. These are for 16 lanes of the PCIe generation that came with each
# compute capability, and at worst of the one before.
_BYTES_PER_S = {9: (24e9, 50e9, 55e9), 8: (12e9, 24e9, 26e9), 0: (6e9, 12e9, 13e9)}


def _rates(step: Step) -> tuple[float, float, float]:
    gpu = step.slowest.gpu
    if (sheet := datasheet_of(GpuInfo(name=gpu["name"]))) and sheet.host_link_gb_per_s:
        worst, likely, best = (1e9 * share * sheet.host_link_gb_per_s for share in _OF_LINK)
        return worst, likely, best
    return next(rates for first, rates in _BYTES_PER_S.items() if float(gpu["compute_capability"] or 8) >= first)


def propose(step: Step) -> Proposal | None:
    """Propose it if large copies come from pageable memory."""
    traced = step.slowest.traced
    uploads = traced.rows.filter(traced.is_upload & traced.where("kind", "transfer")).to_pylist()
    largest = max(uploads, key=lambda row: row["bytes"], default=None)
    if largest is None or largest["bytes"] < _WORTH_PINNING_BYTES:
        return None
    return Proposal(
        "Copy the input from pinned memory",
        _HOW[step.framework],
        changes.pinned(_rates(step)),
        location=largest["location"],
        model_location=largest["model_location"],
        phase_id=largest["phase_id"],
        method="assumed_rate",
    )


class PinnedBatches(LiveChange):
    """Has the loader put its batches into pinned memory."""

    needs_new_start = True

    def offers(self) -> list[Offer]:
        subject, loader = self.subject, self.subject.fed_by
        if subject.device.type != "cuda" or not loader or loader.is_pinned:
            return []
        line = subject.argument(loader, "pin_memory=True", "dataloader_pin_memory=True")
        is_long_shot = "pin_memory" not in subject.proposed
        return [Offer("Pin the loader's batches", [line], {"place": str(loader.place)}, is_long_shot)]

    def make(self) -> None:
        self.subject.loader_changes.append((self.settings["place"], lambda loader: setattr(loader, "pin_memory", True)))
